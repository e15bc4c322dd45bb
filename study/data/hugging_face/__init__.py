"""The Datasets of Hugging Face's library `datasets`, which is imported only for data that came from it.

`splits` finds and names them, and `columns` says what each column is. One whose columns hold single values is a table.
Any other has tokens or images, and streams through `rows`. `files` stores a Dataset that was given in Python.
`study.data.hugging_face_reader` reads either kind into examples.
"""
