# A Prometheus rule file, which the chart wraps in a PrometheusRule. Runbook: docs/monitoring.md.
# Each rule drops the labels of the Pod, so that a change of leader does not make a new alert.
groups:
  - name: flowexp
    rules:
      - alert: FlowexpRouteBroken
        expr: max by (flow_namespace, flow) (flowexp_flow_broken_routes) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Dead letters of {{ $labels.flow_namespace }}/{{ $labels.flow }} have no route
          description: "Queues without a route: {{ $value }}. For whether their dead letters are rescued: kubectl get fe -n {{ $labels.flow_namespace }} {{ $labels.flow }}"

      - alert: FlowexpMessagesRescued
        expr: max by (connection, vhost) (flowexp_rescue_queue_messages) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Dead letters wait in the rescue queue of the vhost {{ $labels.vhost }}
          description: "In flowexp.rescue: {{ $value }}. They had no route, and stay there until someone sends them on."

      - alert: FlowexpFlowNotReady
        # An unreachable broker is one alert, not one for each of its flows.
        expr: max by (flow_namespace, flow) (flowexp_flow_ready{reason!~"Suspended|BrokerUnreachable"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.flow_namespace }}/{{ $labels.flow }} is not Ready"
          description: "For the reason and the fix: kubectl describe fe -n {{ $labels.flow_namespace }} {{ $labels.flow }}"

      - alert: FlowexpNearLimit
        expr: max by (flow_namespace, flow) (flowexp_flow_limit_usage_ratio) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A queue of {{ $labels.flow_namespace }}/{{ $labels.flow }} is near its limit
          description: It is {{ $value | humanizePercentage }} full. At the limit it refuses or kills messages.

      - alert: FlowexpDeadLettersGrowing
        expr: |-
          max by (flow_namespace, flow) (flowexp_flow_dead_letter_queue_messages)
            - max by (flow_namespace, flow) (flowexp_flow_dead_letter_queue_messages offset 15m) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Dead letters of {{ $labels.flow_namespace }}/{{ $labels.flow }} are piling up
          description: Its dead-letter queues hold {{ $value }} more than 15 minutes ago.

      - alert: FlowexpDeadLettersHeld
        expr: max by (flow_namespace, flow) (flowexp_flow_held_dead_letters) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The broker cannot deliver dead letters of {{ $labels.flow_namespace }}/{{ $labels.flow }}
          description: "Held in the queues in which they died: {{ $value }}."

      - alert: FlowexpMessagesDropped
        # RabbitMQ's own counters. It calls the strategy "disabled" where it finds no exchange.
        expr: |-
          sum by (namespace, job, cause) (
            label_replace(increase(rabbitmq_global_messages_dead_lettered_expired_total{dead_letter_strategy="disabled"}[10m]), "cause", "expired", "", "")
            or label_replace(increase(rabbitmq_global_messages_dead_lettered_maxlen_total{dead_letter_strategy="disabled"}[10m]), "cause", "maxlen", "", "")
            or label_replace(increase(rabbitmq_global_messages_dead_lettered_rejected_total{dead_letter_strategy="disabled"}[10m]), "cause", "rejected", "", "")
            or label_replace(increase(rabbitmq_global_messages_dead_lettered_delivery_limit_total{dead_letter_strategy="disabled"}[10m]), "cause", "delivery_limit", "", "")
          ) > 0
        labels:
          severity: info
        annotations:
          summary: The broker {{ $labels.job }} drops messages ({{ $labels.cause }})
          description: About {{ $value | printf "%.0f" }} died in 10 minutes with no dead-letter exchange, in a flow or outside any.

      - alert: FlowexpRepeatedDrift
        expr: sum by (flow_namespace, flow) (increase(flowexp_flow_drift_repairs_total[1h])) > 3
        labels:
          severity: warning
        annotations:
          summary: Something keeps changing the policy of {{ $labels.flow_namespace }}/{{ $labels.flow }}
          description: It was restored about {{ $value | printf "%.0f" }} times in an hour.

      - alert: FlowexpBrokerUnreachable
        expr: max by (connection) (flowexp_broker_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: flowexp cannot read the broker of {{ $labels.connection }}
          description: Its policies stay in force, but a route that breaks now goes unnoticed.

      - alert: FlowexpNoLeader
        expr: max by (namespace, job) (flowexp_leader) == 0 or absent(flowexp_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No flowexp operator is at work
          description: Policies stay in force, but no route is checked and no flow's alert can fire.
