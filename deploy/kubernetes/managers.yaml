# A leader and a standby. All their state is in PostgreSQL, which is not part of these manifests.
apiVersion: v1
kind: Service
metadata:
  name: kuntur-manager
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kuntur-manager
  ports:
    - name: manager
      port: 9618
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kuntur-manager
spec:
  serviceName: kuntur-manager
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 15
  selector:
    matchLabels:
      app.kubernetes.io/name: kuntur-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kuntur-manager
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 964
        runAsGroup: 964
        fsGroup: 964
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: kuntur-manager
      containers:
        - name: manager
          image: kuntur
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: manager
              containerPort: 9618
          # A standby listens on no port, so this asks the role, not /readyz. Were it unready, no update could pass it.
          readinessProbe:
            exec:
              command: [condor_config_val, -collector, DAEMON_LIST]
            periodSeconds: 15
            timeoutSeconds: 10
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/condor/config.d, readOnly: true }
            - { name: secret, mountPath: /run/secrets/kuntur, readOnly: true }
            - { name: state, mountPath: /var/lib/condor }
      volumes:
        - name: config
          configMap:
            name: kuntur-manager
        - name: secret
          secret:
            secretName: kuntur-database
            defaultMode: 288 # 0440
        - name: state
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kuntur-manager
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: kuntur-manager
