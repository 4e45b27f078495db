# promtool test rules tests/alerts.yaml
rule_files: [../charts/flowexp/files/alerts.yaml]

tests:
  - name: a route that stays broken, through a change of leader; not one that is mended at once
    interval: 1m
    input_series:
      - series: flowexp_flow_broken_routes{flow_namespace="shop", flow="orders", pod="a"}
        values: 0 2 stale
      - series: flowexp_flow_broken_routes{flow_namespace="shop", flow="orders", pod="b"}
        values: _ _ 2 2 0
      - series: flowexp_flow_broken_routes{flow_namespace="shop", flow="mended", pod="b"}
        values: _ _ 1 0 0
    alert_rule_test:
      - {alertname: FlowexpRouteBroken, eval_time: 1m}
      - alertname: FlowexpRouteBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: Dead letters of shop/orders have no route
              description: "Queues without a route: 2. For whether their dead letters are rescued: kubectl get fe -n shop orders"
      - {alertname: FlowexpRouteBroken, eval_time: 4m}

  - name: rescued messages, through a change of leader and until they are sent on; not an empty queue
    interval: 1m
    input_series:
      - series: flowexp_rescue_queue_messages{connection="Secret shop/rabbitmq", vhost="shop", pod="a"}
        values: 0 3 stale
      - series: flowexp_rescue_queue_messages{connection="Secret shop/rabbitmq", vhost="shop", pod="b"}
        values: _ _ 5 5 0
      - series: flowexp_rescue_queue_messages{connection="Secret shop/rabbitmq", vhost="bank", pod="b"}
        values: _ _ 0 0 0
    alert_rule_test:
      - {alertname: FlowexpMessagesRescued, eval_time: 1m}
      - alertname: FlowexpMessagesRescued
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, connection: Secret shop/rabbitmq, vhost: shop}
            exp_annotations:
              summary: Dead letters wait in the rescue queue of the vhost shop
              description: "In flowexp.rescue: 5. They had no route, and stay there until someone sends them on."
      - {alertname: FlowexpMessagesRescued, eval_time: 4m}

  - name: a flow that is not Ready for one reason after another; not one that is suspended or cut off
    interval: 1m
    input_series:
      - series: flowexp_flow_ready{flow_namespace="shop", flow="orders", reason="SecretNotFound"}
        values: 0x7 stale
      - series: flowexp_flow_ready{flow_namespace="shop", flow="orders", reason="Unauthorized"}
        values: _x8 0x10
      - series: flowexp_flow_ready{flow_namespace="shop", flow="paused", reason="Suspended"}
        values: 0x20
      - series: flowexp_flow_ready{flow_namespace="shop", flow="cut-off", reason="BrokerUnreachable"}
        values: 0x20
      - series: flowexp_flow_ready{flow_namespace="shop", flow="fine", reason="Applied"}
        values: 1x20
    alert_rule_test:
      - {alertname: FlowexpFlowNotReady, eval_time: 14m}
      - alertname: FlowexpFlowNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: shop/orders is not Ready
              description: "For the reason and the fix: kubectl describe fe -n shop orders"

  - name: a queue that stays nearly full; not a burst
    interval: 1m
    input_series:
      - series: flowexp_flow_limit_usage_ratio{flow_namespace="shop", flow="orders"}
        values: 0.9x5
      - series: flowexp_flow_limit_usage_ratio{flow_namespace="shop", flow="bursty"}
        values: 1 1 0.8 1 1 1
    alert_rule_test:
      - alertname: FlowexpNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: A queue of shop/orders is near its limit
              description: It is 90% full. At the limit it refuses or kills messages.

  - name: dead letters that grow; not old ones, nor ones that are being replayed
    interval: 1m
    input_series:
      - series: flowexp_flow_dead_letter_queue_messages{flow_namespace="shop", flow="orders"}
        values: 0+2x20
      - series: flowexp_flow_dead_letter_queue_messages{flow_namespace="shop", flow="old"}
        values: 500x20
      - series: flowexp_flow_dead_letter_queue_messages{flow_namespace="shop", flow="replayed"}
        values: 500-10x20
    alert_rule_test:
      - alertname: FlowexpDeadLettersGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: Dead letters of shop/orders are piling up
              description: Its dead-letter queues hold 30 more than 15 minutes ago.

  - name: dead letters that are held past the broker's own retries
    interval: 1m
    input_series:
      - series: flowexp_flow_held_dead_letters{flow_namespace="shop", flow="orders"}
        values: 7x10
    alert_rule_test:
      - {alertname: FlowexpDeadLettersHeld, eval_time: 9m}
      - alertname: FlowexpDeadLettersHeld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: The broker cannot deliver dead letters of shop/orders
              description: "Held in the queues in which they died: 7."

  - name: deaths with no exchange, summed over nodes; not those that are dead-lettered
    interval: 1m
    input_series:
      - series: rabbitmq_global_messages_dead_lettered_expired_total{job="mq", instance="a", dead_letter_strategy="disabled"}
        values: 0+1x10
      - series: rabbitmq_global_messages_dead_lettered_expired_total{job="mq", instance="b", dead_letter_strategy="disabled"}
        values: 0+2x10
      - series: rabbitmq_global_messages_dead_lettered_maxlen_total{job="mq", instance="a", dead_letter_strategy="disabled"}
        values: 9x10
      - series: rabbitmq_global_messages_dead_lettered_rejected_total{job="mq", instance="a", dead_letter_strategy="at_most_once"}
        values: 0+5x10
    alert_rule_test:
      - alertname: FlowexpMessagesDropped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, job: mq, cause: expired}
            exp_annotations:
              summary: The broker mq drops messages (expired)
              description: About 30 died in 10 minutes with no dead-letter exchange, in a flow or outside any.

  - name: a policy that is restored again and again; not once
    interval: 1m
    input_series:
      - series: flowexp_flow_drift_repairs_total{flow_namespace="shop", flow="orders"}
        values: 0+1x60
      - series: flowexp_flow_drift_repairs_total{flow_namespace="shop", flow="once"}
        values: 0x30 1x30
    alert_rule_test:
      - alertname: FlowexpRepeatedDrift
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, flow_namespace: shop, flow: orders}
            exp_annotations:
              summary: Something keeps changing the policy of shop/orders
              description: It was restored about 60 times in an hour.

  - name: a broker that stays away; not one that restarts
    interval: 1m
    input_series:
      - series: flowexp_broker_up{connection="Secret shop/rabbitmq"}
        values: 0x5
      - series: flowexp_broker_up{connection="Secret bank/rabbitmq"}
        values: 1 1 1 0 0 0
    alert_rule_test:
      - alertname: FlowexpBrokerUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, connection: Secret shop/rabbitmq}
            exp_annotations:
              summary: flowexp cannot read the broker of Secret shop/rabbitmq
              description: Its policies stay in force, but a route that breaks now goes unnoticed.

  - name: a standby beside a leader, then alone, then no replica at all
    interval: 1m
    input_series:
      - series: flowexp_leader{job="flowexp", pod="a"}
        values: 1x9 stale
      - series: flowexp_leader{job="flowexp", pod="b"}
        values: 0x19 stale
    alert_rule_test:
      - {alertname: FlowexpNoLeader, eval_time: 9m}
      - alertname: FlowexpNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: flowexp}
            exp_annotations: &no-leader
              summary: No flowexp operator is at work
              description: Policies stay in force, but no route is checked and no flow's alert can fire.
      - alertname: FlowexpNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *no-leader
