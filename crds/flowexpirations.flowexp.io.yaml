apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flowexpirations.flowexp.io
spec:
  group: flowexp.io
  names:
    kind: FlowExpiration
    plural: flowexpirations
    shortNames:
    - fe
    singular: flowexpiration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.matchedQueues
      name: Queues
      type: integer
    - jsonPath: .status.messageTTL
      name: TTL
      type: string
    - jsonPath: .status.limit
      name: Limit
      type: string
    - jsonPath: .status.route
      name: Route
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Expiry settings for RabbitMQ queues, in force only while their dead letters
          have a proven route.
        properties:
          spec:
            description: >-
              How long a flow's messages may live, how long its queues may grow, and where
              dead messages go.
            properties:
              deadLetter:
                description: >-
                  Where dead messages go. Without it, each queue's own arguments or an inherited
                  policy must give the route, or `discard` must list the cause.
                properties:
                  create:
                    description: >-
                      Declares whichever is missing of a topic exchange, a quorum queue and their
                      binding. None of them is ever replaced or deleted.
                    type: boolean
                  exchange:
                    description: The dead-letter exchange. "" is the default exchange.
                    maxLength: 255
                    type: string
                  queue:
                    description: The queue in which dead letters must arrive. Without it any queue will do.
                    maxLength: 255
                    minLength: 1
                    type: string
                  routingKey:
                    description: >-
                      Replaces the routing key of dead letters. Without it each keeps its own, and
                      every key that can enter a queue must have a route.
                    maxLength: 255
                    type: string
                  strategy:
                    description: >-
                      Under `at-least-once` a quorum queue holds dead letters until they are
                      delivered. It is the default wherever it does not change what happens on overflow.
                    enum:
                    - at-most-once
                    - at-least-once
                    type: string
                required:
                - exchange
                type: object
                x-kubernetes-validations:
                - message: "create needs queue: the name of the queue to declare"
                  rule: "!has(self.create) || !self.create || has(self.queue)"
              deletionPolicy:
                description: >-
                  Whether deleting the flow takes its settings off the broker (`delete`, the
                  default) or leaves them there, unchecked (`retain`).
                enum:
                - delete
                - retain
                type: string
              deliveryLimit:
                description: How often a message may be redelivered before it dies. Quorum queues only.
                format: int32
                maximum: 1000000000.0
                minimum: 0.0
                type: integer
              discard:
                description: The causes of death whose messages may be lost, and so need no route.
                items:
                  enum:
                  - expired
                  - maxlen
                  - rejected
                  - delivery_limit
                  - unused_queue
                  type: string
                maxItems: 10
                type: array
              extraDefinition:
                description: Policy keys that have nothing to do with expiry, such as `consumer-timeout`.
                maxProperties: 32
                type: object
                x-kubernetes-preserve-unknown-fields: true
              limit:
                description: How long each queue may grow.
                properties:
                  bytes:
                    description: The most bytes that their bodies may take, such as 500Mi.
                    maxLength: 48
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a number of bytes that is not negative, such as 1048576, 500Mi or 2G
                      rule: "type(self) == int ? self >= 0 : self.matches('^([0-9]{1,18}|[0-9]{1,6}([.][0-9]{1,6})?(k|Ki|[MGT]i?))$')"
                  messages:
                    description: The most messages that may be ready in a queue.
                    format: int64
                    minimum: 0.0
                    type: integer
                  overflow:
                    description: "What a full queue does: `drop-head` kills its oldest message, `reject-publish` refuses the new one, `reject-publish-dlx` (classic only) refuses and dead-letters it. A classic queue can kill under `reject-publish` too, at a broker restart, so it needs a route or `discard`."
                    enum:
                    - drop-head
                    - reject-publish
                    - reject-publish-dlx
                    type: string
                required:
                - overflow
                type: object
                x-kubernetes-validations:
                - message: set messages, bytes or both
                  rule: has(self.messages) || has(self.bytes)
              messageTTL:
                description: "How long a message may wait: a duration with a unit (500ms, 30s, 1h30m, 7d), or `never`, which removes an inherited TTL and reports whatever can still expire the messages."
                maxLength: 48
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: >-
                    write a number with a unit, such as 500ms, 30s, 1h30m or 7d, and at most 3650d;
                    or never
                  rule: "type(self) == string && (self == 'never' || self != '' && self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,12}ms)?$') && (self.contains('d') ? int(self.split('d')[0]) * 86400 + (self.endsWith('d') ? 0 : duration(self.split('d')[1]).getSeconds()) : duration(self).getSeconds()) <= 315360000)"
              priority:
                description: >-
                  The policy priority. The default is 200 with `queues.names` and 100 with
                  `queues.pattern`. A higher flow replaces only the settings that it names.
                format: int32
                maximum: 1000000000.0
                minimum: -1000000000.0
                type: integer
              queues:
                description: The queues of the flow. Streams are never taken.
                properties:
                  exclude:
                    description: A PCRE pattern for queues to leave out.
                    maxLength: 900
                    minLength: 1
                    type: string
                  names:
                    description: Exact queue names, at most 1,000.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 1000
                    minItems: 1
                    type: array
                  pattern:
                    description: "A PCRE pattern, unanchored as in RabbitMQ: start it with `^` to match a prefix. It never takes the flow's own `deadLetter.queue`, nor a queue whose name starts with `flowexp.`."
                    maxLength: 900
                    minLength: 1
                    type: string
                  type:
                    description: Takes only queues of this type.
                    enum:
                    - classic
                    - quorum
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of names and pattern
                  rule: has(self.names) != has(self.pattern)
              rabbitmqClusterReference:
                description: The broker. Cannot be changed.
                properties:
                  connectionSecret:
                    description: >-
                      A Secret with `uri`, `username` and `password`, and optionally `ca.crt`,
                      `tls.crt`, `tls.key`, `serverName` and `amqpUri`.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  name:
                    description: The name of a RabbitmqCluster.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: >-
                      The namespace of either; the flow's own by default. An object in another one
                      must list the flow's in its annotation `rabbitmq.com/topology-allowed-namespaces`.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of name and connectionSecret
                  rule: has(self.name) != has(self.connectionSecret)
                - message: "cannot be changed: create a new flow for the other broker"
                  rule: self == oldSelf
              rehearsal:
                description: >-
                  Tries each new spec on a staging broker, with real messages, before it reaches
                  the real one. An edit that only raises or removes a TTL or limit is not rehearsed.
                properties:
                  rabbitmqClusterReference:
                    description: >-
                      The staging broker. Its user must be an administrator, to create a scratch
                      vhost.
                    properties:
                      connectionSecret:
                        description: >-
                          A Secret with `uri`, `username` and `password`, and optionally `ca.crt`,
                          `tls.crt`, `tls.key`, `serverName` and `amqpUri`.
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      name:
                        description: The name of a RabbitmqCluster.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        description: >-
                          The namespace of either; the flow's own by default. An object in another one
                          must list the flow's in its annotation `rabbitmq.com/topology-allowed-namespaces`.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of name and connectionSecret
                      rule: has(self.name) != has(self.connectionSecret)
                required:
                - rabbitmqClusterReference
                type: object
              rescue:
                description: "The safety net, on by default: dead letters that the route stops taking go to the queue `flowexp.rescue`, and the TTL and limits stay. With `false` those are withdrawn instead."
                type: boolean
              retry:
                description: >-
                  Returns a rejected message to its queue after each delay, then parks it in
                  `deadLetter.queue`. Needs `queues.names` and `deadLetter.create`.
                properties:
                  delays:
                    description: One to ten durations with units, such as [10s, 1m, 10m].
                    items:
                      maxLength: 48
                      type: string
                      x-kubernetes-validations:
                      - message: write a number with a unit, such as 500ms, 30s, 1h30m or 7d, and at most 3650d
                        rule: "type(self) == string && self != '' && self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,12}ms)?$') && (self.contains('d') ? int(self.split('d')[0]) * 86400 + (self.endsWith('d') ? 0 : duration(self.split('d')[1]).getSeconds()) : duration(self).getSeconds()) <= 315360000"
                    maxItems: 10
                    minItems: 1
                    type: array
                required:
                - delays
                type: object
              suspend:
                description: >-
                  Leaves the flow's settings on the broker as they are, even if its route breaks,
                  and keeps reporting. Deletion overrides it.
                type: boolean
              unusedQueueTTL:
                description: >-
                  Deletes a queue that has had no consumer for this long, with its messages. They
                  are never dead-lettered, so `discard` must list `unused_queue`.
                maxLength: 48
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a number with a unit, such as 500ms, 30s, 1h30m or 7d, and at most 3650d
                  rule: "type(self) == string && self != '' && self.matches('^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?([0-9]{1,12}ms)?$') && (self.contains('d') ? int(self.split('d')[0]) * 86400 + (self.endsWith('d') ? 0 : duration(self.split('d')[1]).getSeconds()) : duration(self).getSeconds()) <= 315360000"
                - message: must be longer than zero
                  rule: type(self) != string || self.matches('[1-9]')
              vhost:
                default: /
                description: The virtual host. Cannot be changed.
                maxLength: 255
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: "cannot be changed: create a new flow for the other vhost"
                  rule: self == oldSelf
                - message: "cannot be written in a management API URL: use another vhost"
                  rule: self != '.' && self != '..'
            required:
            - queues
            - rabbitmqClusterReference
            type: object
            x-kubernetes-validations:
            - message: "the flow sets nothing: add messageTTL, limit, deliveryLimit or deadLetter"
              rule: >-
                has(self.messageTTL) || has(self.unusedQueueTTL) || has(self.limit) ||
                has(self.deliveryLimit) || has(self.deadLetter) || has(self.extraDefinition)
            - message: "unusedQueueTTL deletes a queue with its messages and never dead-letters: add unused_queue to discard"
              rule: "!has(self.unusedQueueTTL) || has(self.discard) && 'unused_queue' in self.discard"
            - message: "unusedQueueTTL deletes messages that messageTTL: never promises to keep: remove one of them"
              rule: "!has(self.unusedQueueTTL) || !has(self.messageTTL) || type(self.messageTTL) != string || self.messageTTL != 'never'"
            - message: "a classic queue has no delivery limit: set queues.type: quorum, or remove deliveryLimit"
              rule: "!has(self.deliveryLimit) || !has(self.queues.type) || self.queues.type == 'quorum'"
            - message: "a quorum queue treats reject-publish-dlx as drop-head: use overflow: reject-publish"
              rule: "!has(self.limit) || self.limit.overflow != 'reject-publish-dlx' || !has(self.deliveryLimit) && (!has(self.queues.type) || self.queues.type == 'classic')"
            - message: "at-least-once needs quorum queues and, with a limit, overflow: reject-publish"
              rule: "!has(self.deadLetter) || !has(self.deadLetter.strategy) || self.deadLetter.strategy != 'at-least-once' || (!has(self.limit) || self.limit.overflow == 'reject-publish') && (!has(self.queues.type) || self.queues.type == 'quorum')"
            - message: "retry needs queues.names and deadLetter.create: true"
              rule: "!has(self.retry) || has(self.queues.names) && has(self.deadLetter) && has(self.deadLetter.create) && self.deadLetter.create"
            - message: "a retried message keeps its own routing key: remove deadLetter.routingKey"
              rule: "!has(self.retry) || !has(self.deadLetter) || !has(self.deadLetter.routingKey)"
          status:
            default:
              observedGeneration: -1
            description: What the operator last found, and what it has put in force.
            properties:
              appliedSpec:
                description: The last spec that was accepted. It stays in force while an edit is refused.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              approvalToken:
                description: "While approval is needed: the value for the annotation `flowexp.io/approve`."
                type: string
              conditions:
                description: >-
                  Validated, DeadLetterVerified, Rehearsed, PolicyApplied and Ready; Reconciling
                  or Stalled while true.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, with the objects concerned and the fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
              findings:
                description: The first 20 findings, the worst first.
                items:
                  properties:
                    message:
                      description: What was found, with the objects concerned and the fix.
                      type: string
                    queue:
                      description: The queue concerned, if there is one.
                      type: string
                    reason:
                      description: What was found, in one word.
                      type: string
                    severity:
                      description: An error makes the flow not Ready; a warning or a note does not.
                      enum:
                      - error
                      - warning
                      - note
                      type: string
                  required:
                  - message
                  - reason
                  - severity
                  type: object
                type: array
              limit:
                description: The limits that its queues have on the broker, in short.
                type: string
              matchedQueues:
                description: How many queues the flow takes, not counting exclusive and auto-delete ones.
                format: int64
                type: integer
              messageTTL:
                description: The message TTLs that its queues have on the broker, in short.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes; -1 before the first.
                format: int64
                type: integer
              policies:
                description: The first 20 policies on the broker in which the flow has members.
                items:
                  type: string
                type: array
              queues:
                description: The first 20 queues that the flow takes.
                items:
                  properties:
                    name:
                      description: The queue's name.
                      type: string
                    policy:
                      description: The policy that the broker applies to it.
                      type: string
                    type:
                      description: "`classic` or `quorum`."
                      type: string
                  required:
                  - name
                  - type
                  type: object
                type: array
              route:
                description: The proven route of dead letters, from exchange to queues.
                type: string
              state:
                description: "`Rescuing`, `Diverted` or `Withdrawn` while a route is broken, `Lifted` during a lift, and absent while the broker has just what the spec says."
                type: string
            required:
            - observedGeneration
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: FlowExpiration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
