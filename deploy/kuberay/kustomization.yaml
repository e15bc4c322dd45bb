apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: risksweep

images:
  # The one line to edit: where you pushed the image. Names under .invalid never resolve.
  - {name: risksweep, newName: registry.invalid/risksweep, newTag: 0.2.0}

resources:
  - namespace.yaml
  - services.yaml
  - ray-cluster.yaml

secretGenerator:
  - name: secrets
    envs: [secrets.env]
generatorOptions:
  disableNameSuffixHash: true # kustomize does not know where a RayCluster names a secret
