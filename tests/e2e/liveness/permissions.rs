//! From 4.2.9 and 4.3.3 on, a vhost that the user may not enter answers 404 instead of 401.

use super::*;

/// Takes the user's permission away, and answers for the broker as RabbitMQ 4.3.5 would.
async fn lock_out(scene: &Scene, user: &User) {
    let vhost = scene.name().to_owned();
    let hidden = Fault::Json(404, json!({"error": "not_found", "reason": "Not Found"}));
    scene.proxy.intercept(move |request| {
        let is_inside = request.path.split(['/', '?']).nth(3) == Some(&vhost);
        is_inside.then(|| hidden.clone())
    });
    scene.delete("permissions", &user.name).await;
}

#[tokio::test]
async fn a_flow_deleted_while_its_vhost_is_hidden_is_cleaned_up_once_the_right_is_back() {
    let mut scene = Scene::new("hidden").await;
    scene.restart_with(&["--deletion-timeout", "1h"]).await;
    let user = log_in_as_policymaker(&scene, Permissions::NONE).await;
    let flow = watched(&scene).await;

    lock_out(&scene, &user).await;
    flow.delete().await;
    eventually("it says why it waits", async || {
        let object = flow.find().await.expect("it keeps its finalizer while its policy stays");
        let status = &object["status"];
        status["observedGeneration"] == object["metadata"]["generation"]
            && status["conditions"].to_string().contains("Unauthorized")
    })
    .await;
    scene.assert_expires("work").await;

    scene.permit(&user, Permissions::NONE).await;
    scene.proxy.heal();
    flow.gone().await;
    assert_eq!(scene.own_policies().await, Vec::<Value>::new());
    scene.assert_keeps("work").await;
}

#[tokio::test]
async fn a_hidden_vhost_is_not_taken_for_a_missing_one_and_a_deletion_says_what_stays() {
    let mut scene = Scene::new("hidden-for-good").await;
    scene.restart_with(&["--deletion-timeout", "2s"]).await;
    let user = log_in_as_policymaker(&scene, Permissions::NONE).await;
    let flow = watched(&scene).await;
    let policy = scene.policy_on("work").await.unwrap();

    lock_out(&scene, &user).await;
    eventually("it is not Ready", async || flow.condition("Ready").await["status"] == "False")
        .await;
    Verdict::on(&flow).await.assert_is(&["Unauthorized"], &[&user.name]);

    flow.delete().await;
    flow.gone().await;
    let farewell = flow.event("LeftOnBroker").await;
    assert_mentions(farewell["message"].as_str().unwrap(), &[policy["name"].as_str().unwrap()]);
    scene.assert_expires("work").await;
}
