apiVersion: tidemark.dev/v1alpha1
kind: Shuffle
metadata:
  name: words
spec:
  producers: [map]
  consumer: reduce
  partitions: 32
  # The example's text is small. The default is 100Mi.
  targetSize: 128Ki
---
# Tidemark moves no data. Any storage that both Jobs can access works.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: words
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: map
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: map
          image: busybox:1.37
          command: [sh, /scripts/map.sh]
          env:
            - {name: DATA, value: /data}
            - {name: PARTITIONS, value: "32"}
            - {name: REPORT, value: /dev/termination-log}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: data, mountPath: /data}
      volumes:
        - {name: scripts, configMap: {name: word-count}}
        - {name: data, persistentVolumeClaim: {claimName: words}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: reduce
spec:
  completionMode: Indexed
  # Tidemark sets the completions and the parallelism, and resumes the Job.
  completions: 1
  suspend: true
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: reduce
          image: busybox:1.37
          command: [sh, /scripts/reduce.sh]
          env:
            - {name: DATA, value: /data}
            - {name: PRODUCERS, value: /producers/state}
            - name: RANGES
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['tidemark.dev/partition-ranges']"}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: data, mountPath: /data}
            - {name: producers, mountPath: /producers}
      volumes:
        - {name: scripts, configMap: {name: word-count}}
        - {name: data, persistentVolumeClaim: {claimName: words}}
        # Tidemark creates it, as the Job's name and "-producers".
        - {name: producers, configMap: {name: reduce-producers}}
