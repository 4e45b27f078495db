//! Numbered messages that keep dying in every queue, and the count of where they end up.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use futures::future::join_all;
use lapin::BasicProperties;

use crate::kit::*;

const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Traffic {
    next: Cell<u32>,
    confirmed: RefCell<Vec<u32>>,
}

impl Traffic {
    /// Publishes messages with a deadline of their own, which outlasts the test.
    pub async fn leave_stamped(&self, vhost: &Vhost, queue: &str) {
        let stamped = BasicProperties::default().with_expiration(HOUR.to_string().into());
        for _ in 0..5 {
            self.publish(vhost, queue, stamped.clone()).await;
        }
    }

    /// Feeds all `queues` but the dead-letter queues until `work` is done. Where messages do not
    /// expire by themselves, one is rejected for each that is published.
    pub async fn during(&self, vhost: &Vhost, queues: &[String], work: impl Future<Output = ()>) {
        let done = Cell::new(false);
        let feed = async |queue: &String| {
            let expires = vhost.definition_on(queue).await["message-ttl"].is_number();
            while !done.get() {
                self.publish(vhost, queue, BasicProperties::default()).await;
                if !expires {
                    vhost.reject(queue).await;
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        let sources = queues.iter().filter(|queue| !queue.ends_with("dead"));
        tokio::join!(join_all(sources.map(feed)), async {
            work.await;
            done.set(true);
        });
    }

    pub async fn assert_none_lost(self, vhost: &Vhost, queues: &[String]) {
        assert_all_arrive(vhost, queues, self.confirmed.into_inner()).await;
    }

    async fn publish(&self, vhost: &Vhost, queue: &str, properties: BasicProperties) {
        let number = self.next.replace(self.next.get() + 1);
        let confirmed = vhost.publish_with("", queue, properties, [number]).await;
        assert_eq!(confirmed, [number], "{queue} refuses messages");
        self.confirmed.borrow_mut().push(number);
    }
}

/// Empties `queues` until each of `published` has turned up in one of them.
pub async fn assert_all_arrive(vhost: &Vhost, queues: &[String], published: Vec<u32>) {
    assert!(!published.is_empty(), "no message was confirmed");
    let total = published.len();
    let missing = RefCell::new(BTreeSet::from_iter(published));
    eventually("every confirmed message turns up", async || {
        for message in join_all(queues.iter().map(|queue| vhost.drain(queue))).await.concat() {
            missing.borrow_mut().remove(&message.number());
        }
        let missing = missing.borrow();
        missing.is_empty().then_some(()).ok_or(format!("of {total}, these are lost: {missing:?}"))
    })
    .await;
}
