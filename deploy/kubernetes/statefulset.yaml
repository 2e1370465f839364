apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postline
  labels: {app.kubernetes.io/name: postline}
spec:
  serviceName: postline
  replicas: 1  # Without [cluster], another replica would begin a log of its own, and post the same events again.
  podManagementPolicy: Parallel  # Or an update would wait for ever on a pod that is not ready, though it is the cure.
  selector:
    matchLabels: {app.kubernetes.io/name: postline}
  template:
    metadata:
      labels: {app.kubernetes.io/name: postline}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would add variables that begin with POSTLINE_.
      shareProcessNamespace: true  # So that the pod's first process reaps what a job's commands leave behind.
      terminationGracePeriodSeconds: 120  # A clean stop writes a snapshot.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postline
          image: postline
          ports:
            - {name: http, containerPort: 8420}
          env:
            # Below the volume's top, which is root's and may hold lost+found.
            - {name: POSTLINE_DATA, value: /data/postline}
            - {name: POSTLINE_READ_TOKEN_FILE, value: /tokens/read}
            - {name: POSTLINE_POST_TOKEN_FILE, value: /tokens/post}
          envFrom:
            - configMapRef: {name: postline-settings}
            - secretRef: {name: postline-secrets, optional: true}
          # /healthz answers throughout a recovery, however long, so only the time to compile needs allowing for.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Intake stops at 80% of the memory limit. There is no CPU limit, since throttling would add to latency.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: program, mountPath: /program, readOnly: true}
            - {name: tokens, mountPath: /tokens, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: program
          configMap: {name: postline-program}
        - name: tokens
          secret: {secretName: postline-tokens, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
