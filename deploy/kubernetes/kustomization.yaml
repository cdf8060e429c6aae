apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kuntur
resources:
  - managers.yaml
  - agents.yaml
images:
  - name: kuntur
    # Where you have pushed the image of ../container/Containerfile.
    newName: kuntur
    newTag: 0.1.0
# A change to these files replaces the pods that read them, and that evicts an agent's jobs.
configMapGenerator:
  - name: kuntur-manager
    files: [pool.conf, manager.conf]
  - name: kuntur-agent
    files: [pool.conf, agent.conf]
