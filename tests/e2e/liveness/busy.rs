//! Declarations take long. A withdrawal is judged by how many are still to come, never by the clock.

use std::time::Duration;

use super::*;

const DELAYS: [&str; 10] = ["100ms", "1h", "2h", "3h", "4h", "5h", "6h", "7h", "8h", "9h"];

/// Each delay needs a queue, an exchange and a binding for either.
const OBJECTS_PER_DELAY: usize = 4;

fn ladders(queues: &[String], delays: &[&str]) -> Value {
    json!({
        "queues": {"names": queues},
        "deadLetter": {"exchange": "parking", "queue": "parked", "create": true},
        "retry": {"delays": delays},
    })
}

fn slow_down_declarations(scene: &Scene) {
    let pause = Fault::Delay(Duration::from_secs(1));
    scene.proxy.intercept(move |request| changes_topology(request).then(|| pause.clone()));
}

fn declarations_in(scene: &Scene, vhost: &Vhost) -> usize {
    let segment = format!("/{}/", vhost.name());
    let writes = scene.proxy.writes();
    writes.iter().filter(|it| changes_topology(it) && it.path.contains(&segment)).count()
}

#[tokio::test]
async fn a_withdrawal_overtakes_another_flows_retry_ladders() {
    let scene = Scene::new("ladders").await;
    watched(&scene).await;
    let queues: Vec<_> = (0..6).map(|index| format!("jobs-{index}")).collect();
    for queue in &queues {
        scene.queue(queue, Classic).await;
    }
    slow_down_declarations(&scene);
    let builder = scene.apply("builder", ladders(&queues, &DELAYS[..1])).await;
    eventually("it is declaring", async || declarations_in(&scene, &scene) > 0).await;

    break_route(&scene).await;
    let declared = declarations_in(&scene, &scene);
    scene.proxy.heal();
    scene.assert_keeps("work").await;
    builder.ready().await;
    let needed = declarations_in(&scene, &scene);
    assert!(declared < needed, "the withdrawal waited for all {needed} declarations");

    let last = queues.last().unwrap();
    let published = scene.publish(last, [1]).await;
    scene.reject(last).await;
    assert_eq!(numbers(&scene.receive(last, 1).await), published);
}

#[tokio::test]
async fn vhosts_that_are_busy_declaring_do_not_starve_a_withdrawal_on_their_connection() {
    let scene = Scene::new("starved").await;
    watched(&scene).await;
    // More than one connection reconciles at once.
    let mut busy = Vec::new();
    for _ in 0..6 {
        let vhost = scene.broker().vhost("busy").await;
        vhost.queue("jobs", Classic).await;
        busy.push(vhost);
    }
    slow_down_declarations(&scene);
    for vhost in &busy {
        let spec = with(ladders(&["jobs".into()], &DELAYS), json!({"vhost": vhost.name()}));
        scene.apply(vhost.name(), spec).await;
    }
    let declared = || Vec::from_iter(busy.iter().map(|vhost| declarations_in(&scene, vhost)));
    eventually("they are declaring", async || declared().iter().sum::<usize>() > busy.len()).await;

    break_route(&scene).await;
    let declared = declared();
    let unfinished = |count: &usize| *count < DELAYS.len() * OBJECTS_PER_DELAY;
    assert!(declared.iter().all(unfinished), "it waited for a whole ladder: {declared:?}");
    scene.assert_keeps("work").await;
}
