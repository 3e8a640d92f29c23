# Scales the Deployment "shop" on its sidecars' demand. It needs prometheus-adapter, with the rule in
# prometheus-adapter.yaml. docs/demand.md is the guide.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: shop
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: shop}
  minReplicas: 2
  # Also the most that a flood can cost.
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: tidegate_demand_ratio}
        target: {type: AverageValue, averageValue: 600m}
  behavior:
    scaleUp:
      # The gate absorbs a short peak.
      stabilizationWindowSeconds: 30
      policies: [{type: Percent, value: 100, periodSeconds: 60}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Percent, value: 10, periodSeconds: 120}]
