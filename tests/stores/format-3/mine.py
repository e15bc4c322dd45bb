def margin(outputs, labels):
    return ((outputs[:, 1] - outputs[:, 0]) * (2 * labels - 1)).mean()
