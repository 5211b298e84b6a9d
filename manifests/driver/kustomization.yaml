# To install warmset without Helm, set your image here and run `kubectl apply -k manifests/driver`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [warmset.yaml]
images:
  - {name: localhost/warmset, newName: registry.example/warmset, newTag: 0.1.0}
