# Scales the Deployment "shop" on its sidecars' demand, with KEDA. docs/demand.md is the guide.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop
spec:
  scaleTargetRef: {name: shop}
  # Never zero: without a gate, nothing would see the demand return.
  minReplicaCount: 2
  # Also the most that a flood can cost.
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090 # CHANGE: your Prometheus
        # CHANGE: the labels. It gives the replicas that the offered work would fill.
        query: sum(max by (pod) (tidegate_demand_ratio{namespace="default", job="shop"}))
        threshold: "0.6"
        # Missing data is an error, and not an idle service.
        ignoreNullValues: "false"
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          # The gate absorbs a short peak.
          stabilizationWindowSeconds: 30
          policies: [{type: Percent, value: 100, periodSeconds: 60}]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Percent, value: 10, periodSeconds: 120}]
