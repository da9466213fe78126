# Tunes /data/job.toml on a cluster that grows from no workers to the `cores` that the file asks for.
# The volume `tuning` holds that file and the models, and gets the store and the exports.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lowering-tuner
spec:
  entrypoint: tuner run /data/job.toml --ray auto --db /data/tuning.db --out /data/tuned
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Its cores are for the drivers.
      template:
        spec:
          nodeSelector: &one-part # `host` is the head's CPU, so all pods need the same kind.
            node.kubernetes.io/instance-type: YOUR-INSTANCE-TYPE
          containers:
            - name: head
              image: lowering-tuner
              resources:
                limits: { cpu: "8", memory: 32Gi }
              volumeMounts:
                - { name: data, mountPath: /data }
          volumes:
            - name: data
              persistentVolumeClaim: { claimName: tuning }
    workerGroupSpecs:
      - groupName: workers
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            nodeSelector: *one-part
            containers:
              - name: worker
                image: lowering-tuner
                resources: # Under the static CPU policy, whole CPUs are the pod's alone.
                  limits: { cpu: "8", memory: 32Gi }
