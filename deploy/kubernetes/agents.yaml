# Each pod is a machine of the pool. A pod that is deleted returns its jobs to the queue first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuntur-agent
spec:
  replicas: 4
  selector:
    matchLabels:
      app.kubernetes.io/name: kuntur-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kuntur-agent
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      containers:
        # There is no liveness probe: restarting the container would kill the jobs, and the supervisor restarts the agent.
        - name: agent
          image: kuntur
          env:
            - name: POD_CPUS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu, divisor: "1" }
            - name: POD_MEMORY_MIB
              valueFrom:
                resourceFieldRef: { resource: limits.memory, divisor: 1Mi }
            - name: POD_DISK_KIB
              valueFrom:
                resourceFieldRef: { resource: limits.ephemeral-storage, divisor: 1Ki }
          resources:
            requests:
              cpu: "4"
            limits:
              memory: 8Gi
              ephemeral-storage: 20Gi
          # Root, so that jobs run as another user, who can neither read the token nor signal the agent.
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
          volumeMounts:
            - { name: config, mountPath: /etc/condor/config.d, readOnly: true }
            - { name: secret, mountPath: /run/secrets/kuntur, readOnly: true }
            - { name: state, mountPath: /var/lib/condor }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: kuntur-agent
        - name: secret
          secret:
            secretName: kuntur-agent
            defaultMode: 256 # 0400
        - name: state
          emptyDir: {}
        - name: tmp
          emptyDir: {}
