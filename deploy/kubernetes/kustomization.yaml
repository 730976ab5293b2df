apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, viewer.yaml]
images:
  - name: busyhour
    newName: registry.example.com/busyhour # where you pushed the image
    newTag: 0.3.0
# The name gets a hash of the contents, so a change of settings restarts the pods.
configMapGenerator:
  - name: busyhour
    files: [busyhour.toml]
