//! Topologies for tests, written as statements between semicolons.
//!
//! | Statement | Declares |
//! |---|---|
//! | `classic work x-message-ttl=5` | a queue; `dlx` and `key` are short for its route's arguments |
//! | `temporary tap`, `transient cache` | a classic queue that is auto-delete, or not durable |
//! | `topic events alternate-exchange=rest` | an exchange |
//! | `events -> work a.* x-match=any` | a binding; the key may be left out |
//! | `policy ^events 0 alternate-exchange=rest` | a policy and its priority |

use serde_json::Value;

use super::*;

pub fn snapshot(statements: &str) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for statement in statements.split(';') {
        let arguments = definition(statement);
        let words: Vec<_> = statement.split_whitespace().filter(|it| !it.contains('=')).collect();
        match words[..] {
            [source, "->", destination, ref key @ ..] => snapshot.bindings.push(Binding {
                source: source.into(),
                destination: destination.into(),
                destination_type: match snapshot.exchanges.iter().any(|it| it.name == destination) {
                    true => DestinationType::Exchange,
                    false => DestinationType::Queue,
                },
                routing_key: key.concat(),
                arguments,
            }),
            ["policy", pattern, priority] => snapshot.policies.push(Policy {
                name: statement.into(),
                pattern: pattern.into(),
                apply_to: ApplyTo::All,
                priority: Priority(priority.parse().unwrap()),
                definition: arguments,
            }),
            [kind @ ("classic" | "quorum" | "stream"), name] => {
                let kind = serde_json::from_value(kind.into()).unwrap();
                snapshot.queues.push(Queue { arguments, ..Queue::new(name, kind) });
            }
            [kind @ ("temporary" | "transient"), name] => {
                let (temporary, transient) = (kind == "temporary", kind == "transient");
                let queue = Queue::new(name, QueueType::Classic);
                snapshot.queues.push(Queue { arguments, temporary, transient, ..queue });
            }
            [kind, name] => {
                snapshot.exchanges.push(Exchange {
                    name: name.into(),
                    kind: kind.into(),
                    arguments,
                });
            }
            _ => panic!("cannot read {statement:?}"),
        }
    }
    snapshot
}

/// Runs `ask` on the topology's first queue. Only arguments count, and no policy.
pub fn with_prover<T>(topology: &str, ask: impl Fn(Prover, &Queue, &Settings) -> T) -> T {
    with_prover_on(&snapshot(topology), ask)
}

pub fn with_prover_on<T>(snapshot: &Snapshot, ask: impl Fn(Prover, &Queue, &Settings) -> T) -> T {
    let settings = |queue: &Queue| Settings::of(queue, snapshot.version, None, None);
    let mut senders = Senders::default();
    snapshot.queues.iter().for_each(|queue| senders.add(queue, None));
    let settings_of = |queue: &Queue| [settings(queue)].into();
    let nets = &Nets::of(&EffectiveExchange::of_all(&snapshot.exchanges, &snapshot.policies));
    let prover = Prover {
        router: &Router::new(snapshot),
        nets,
        senders: &senders,
        settings_of: &settings_of,
    };
    ask(prover, &snapshot.queues[0], &settings(&snapshot.queues[0]))
}

/// The words of `text` that have the form `key=value`.
pub fn definition(text: &str) -> Definition {
    let entries = text.split_whitespace().filter_map(|word| word.split_once('='));
    let entries = entries.map(|(key, value)| {
        let key = match key {
            "dlx" => "x-dead-letter-exchange",
            "key" => "x-dead-letter-routing-key",
            other => other,
        };
        (key, value.parse::<i64>().map_or(Value::from(value), Value::from))
    });
    entries.collect()
}
