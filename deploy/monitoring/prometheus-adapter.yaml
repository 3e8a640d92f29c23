# Values for the prometheus-adapter chart, which serves the metric that hpa.yaml reads.
rules:
  custom:
    - seriesQuery: tidegate_demand_ratio{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      # A pod is as full as its fullest upstream.
      metricsQuery: max by (<<.GroupBy>>) (<<.Series>>{<<.LabelMatchers>>})
