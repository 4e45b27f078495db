//! `flowexp lift`.

use std::{process::ExitCode, time::Duration};

use jiff::{Timestamp, Unit};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Error, kube::KubeArgs, output::print};
use crate::{
    api::FlowExpiration,
    model::Millis,
    plan::{FlowId, LIFT_ANNOTATION},
};

/// A server-side apply removes only its own manager's fields, and Flux also takes over kubectl's.
const FIELD_MANAGER: &str = "flowexp-lift";
const SHORTEST_LIFT: Millis = Millis(1_000);
/// Anything longer belongs in the manifest, where others can see it.
const LONGEST_LIFT: Millis = Millis(7 * 86_400_000);

const STILL_EXPIRING: &str =
    "Messages that are waiting now still expire: RabbitMQ fixed their TTL when they came.";
const OUTGROWN_LIMIT: &str = "A limit that the backlog has outgrown returns only with a fresh \
                              approval, or once the queue has drained.";
const SUSPENDED: &str =
    "But the flow is suspended, so nothing changes on the broker until spec.suspend is removed.";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("when").required(true),
    mut_arg("namespace", |arg| arg.help("The flow's namespace [default: the context's]")),
    after_help = format!(
        "{STILL_EXPIRING}\n{OUTGROWN_LIMIT}\nThe queues of a suspended flow are not changed.\n\n\
         Examples:\n  flowexp lift orders -n shop --for 2h\n  flowexp lift orders -n shop --end"
    )
)]
pub struct Args {
    /// The FlowExpiration
    #[arg(value_parser = flow_name)]
    name: String,

    /// For how long from now, such as 30m or 2h, and 7d at most
    #[arg(long = "for", value_name = "DURATION", group = "when", value_parser = lift_duration)]
    duration: Option<Millis>,

    /// End the lift now
    #[arg(long, group = "when")]
    end: bool,

    #[command(flatten)]
    kube: KubeArgs,
}

/// The client puts a name into the URL as it is, where other characters would address something else.
fn flow_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    (text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.'))
        .then(|| text.into())
        .ok_or("give the name alone, as `kubectl get fe` lists it")
}

fn lift_duration(text: &str) -> Result<Millis, String> {
    let duration = text.parse::<Millis>().ok();
    duration.filter(|it| (SHORTEST_LIFT..=LONGEST_LIFT).contains(it)).ok_or_else(|| {
        format!(
            "a lift lasts from {SHORTEST_LIFT} to {LONGEST_LIFT}, written like 30m or 2h: \
             for longer, edit the flow"
        )
    })
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let client = args.kube.client().await.map_err(|error| match args.kube.has_kubeconfig() {
        true => error,
        false => "no kubeconfig can be read: set KUBECONFIG, or give --kubeconfig PATH".into(),
    })?;
    let id = FlowId { namespace: args.kube.namespace(), name: args.name };
    let flows = Api::<FlowExpiration>::namespaced(client, &id.namespace);
    let flow = flows.get(&id.name).await.map_err(|error| explain(&id, error))?;

    let now = Timestamp::now();
    if args.end && flow.lifted_until().is_none_or(|until| until.is_ok_and(|until| until <= now)) {
        print(&format!("{id} is not lifted, so nothing was changed.\n"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let until = match args.duration {
        Some(duration) => (now + Duration::from(duration)).round(Unit::Second)?,
        None => Timestamp::from_second(now.as_second())?,
    };
    // Unlike an apply, a merge patch cannot create a flow that was deleted meanwhile.
    let patch = Patch::Merge(json!({"metadata": {"annotations": {LIFT_ANNOTATION: until}}}));
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
    let flow = flows.patch(&id.name, &params, &patch).await.map_err(|error| explain(&id, error))?;

    let done = match args.duration {
        Some(duration) => format!("{id} is lifted for {duration}, until {until}."),
        None => format!("The lift of {id} has ended."),
    };
    let is_suspended = flow.spec.suspend == Some(true);
    let effect: &[&str] = match (is_suspended, args.end) {
        (true, _) => &[SUSPENDED],
        (false, true) => &["The operator puts its TTL and limits back.", OUTGROWN_LIMIT],
        (false, false) => &[
            "The operator takes its TTL and limits off, and keeps its dead-letter route.",
            STILL_EXPIRING,
            OUTGROWN_LIMIT,
        ],
    };
    print(&format!("{done}\n{}\n", effect.join("\n")))?;
    Ok(u8::from(is_suspended).into())
}

fn explain(id: &FlowId, error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code == 404 => {
            format!("there is no flow {id}: `kubectl get fe -A` lists them; check -n and --context")
                .into()
        }
        other => super::kube::explain(other),
    }
}
