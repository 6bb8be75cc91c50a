# One agent on each node. docs/deploy.md says what to change first.
apiVersion: v1
kind: Namespace
metadata:
  name: unwinder
  labels:
    # The lower levels forbid hostPID.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: unwinder
  namespace: unwinder
data:
  agent.toml: |
    log_format = "json"
    max_size = "2GB"
    # [otlp]
    # url = "http://otel-collector.observability:4318"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: unwinder
  namespace: unwinder
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: unwinder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: unwinder
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example.com/unwinder:0.1.0
          args:
            - agent
            - --config=/etc/unwinder/agent.toml
            - --listen=0.0.0.0:7070
            - --label=host=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: UNWINDER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: unwinder
                  key: token
          ports:
            - name: http
              containerPort: 7070
          startupProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 20m, memory: 200Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # The runtime's profiles would keep the agent from reading the node's other processes.
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            seccompProfile: { type: RuntimeDefault }
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE]
          volumeMounts:
            - { name: config, mountPath: /etc/unwinder, readOnly: true }
            - { name: store, mountPath: /var/lib/unwinder }
      volumes:
        - name: config
          configMap: { name: unwinder }
        - name: store
          hostPath: { path: /var/lib/unwinder, type: DirectoryOrCreate }
