//! Flows from files, among those in the cluster, grouped as the operator would plan them.

use std::collections::{HashMap, HashSet};

use kube::{Client, ResourceExt};

use super::{
    Error,
    flows::FlowArgs,
    kube::{KubeArgs, all_flows, connect},
    output::grouped,
    source::{Source, SourceArgs},
};
use crate::{
    api::{ConnectionRef, FlowExpiration},
    audit::Topology,
    broker::{Detail, Management},
    model::{Finding, Reason, Severity},
    plan::{Flow, FlowId, Owner},
};

#[derive(clap::Args)]
pub struct UnitArgs {
    #[command(flatten)]
    flows: FlowArgs,

    /// The operator's --installation, on which the names of its policies depend
    #[arg(long, value_name = "NAME", default_value = "default")]
    installation: String,

    #[command(flatten)]
    pub source: SourceArgs,

    #[command(flatten)]
    kube: KubeArgs,
}

#[derive(Default)]
pub struct Gathering {
    pub units: Vec<Unit>,
    /// About the flows that get no further.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<String>,
    /// The API server, if it was asked for its flows.
    pub client: Option<Client>,
}

/// The flows of one vhost on one connection, as they would stand once applied.
pub struct Unit {
    pub owner: Owner,
    pub resources: Vec<FlowExpiration>,
    /// One for each resource.
    pub flows: Vec<Flow>,
    /// Those that come from the files.
    pub given: HashSet<FlowId>,
    pub topology: Topology,
    /// Where the topology was read, unless in files.
    pub broker: Option<Management>,
}

impl UnitArgs {
    pub async fn gather(&self) -> Result<Gathering, Error> {
        let (mut flows, findings) = self.flows.load(&self.kube.namespace())?;
        let mut gathering = Gathering { findings, ..Gathering::default() };
        let source = self.source.open(flows.first().map(|flow| flow.spec.vhost.as_str()))?;
        if flows.is_empty() {
            return Ok(gathering);
        }
        let existing = self.read_cluster(source.as_ref(), &flows, &mut gathering).await?;
        flows.retain(|flow| gathering.admit(flow, Reason::InvalidSpec, moved(flow, &existing)));

        let mut existing: HashMap<_, _> = by_unit(existing).into_iter().collect();
        for (unit, given) in by_unit(flows) {
            let ids: HashSet<_> = given.iter().map(FlowExpiration::id).collect();
            let mut resources = as_applied(existing.remove(&unit).unwrap_or_default(), given);
            let (connection, vhost) = unit;
            let resolved;
            let source = match (&source, &gathering.client) {
                (Some(source), _) => source,
                (None, client) => {
                    let client = client.as_ref().ok_or("no broker is given")?;
                    let (broker, tenancy) = connect(client, &connection).await?;
                    resources.retain(|flow| match tenancy.admit(&flow.id().namespace, &vhost) {
                        Err(_) if !ids.contains(&flow.id()) => false,
                        admission => gathering.admit(flow, Reason::NotAllowed, admission.err()),
                    });
                    resolved = Source::Broker(broker);
                    &resolved
                }
            };
            let flows: Vec<_> = resources.iter().map(FlowExpiration::to_flow).collect();
            if !flows.is_empty() {
                gathering.units.push(Unit {
                    owner: connection.owner(&self.installation),
                    topology: source.vhost(&vhost, detail_for(&flows)).await?,
                    broker: source.broker().cloned(),
                    given: ids,
                    resources,
                    flows,
                });
            }
        }
        Ok(gathering)
    }

    /// Files need no cluster. A live broker's is asked if there is a kubeconfig, and may be away.
    async fn read_cluster(
        &self,
        source: Option<&Source>,
        flows: &[FlowExpiration],
        gathering: &mut Gathering,
    ) -> Result<Vec<FlowExpiration>, Error> {
        let needed = source.is_none() || self.kube.is_explicit();
        let useful = source.and_then(Source::broker).is_some() && self.kube.has_kubeconfig();
        if !needed && !useful {
            return Ok(Vec::new());
        }
        let read = async {
            let client = self.kube.client().await?;
            let namespaces = flows.iter().map(|flow| flow.id().namespace).collect();
            let existing = all_flows(&client, namespaces).await?;
            gathering.client = Some(client);
            Ok::<_, Error>(existing)
        };
        match read.await {
            Err(error) if !needed => {
                gathering.unchecked.push(format!("the flows in the cluster, as {error}"));
                Ok(Vec::new())
            }
            read => read,
        }
    }
}

impl Gathering {
    /// Reports the objection, if there is one. Returns whether the flow may go on.
    fn admit(&mut self, flow: &FlowExpiration, reason: Reason, objection: Option<String>) -> bool {
        let Some(objection) = objection else { return true };
        let message = format!("{}: {objection}", flow.id());
        self.findings.push(Finding::new(Severity::Error, reason, &flow.spec.vhost, message));
        false
    }
}

fn by_unit(flows: Vec<FlowExpiration>) -> Vec<((ConnectionRef, String), Vec<FlowExpiration>)> {
    grouped(flows.into_iter().map(|flow| ((flow.connection(), flow.spec.vhost.clone()), flow)))
}

/// Why the API server would refuse the edit, if it changes what cannot be changed.
fn moved(flow: &FlowExpiration, existing: &[FlowExpiration]) -> Option<String> {
    let old = &existing
        .iter()
        .find(|old| old.metadata.name == flow.metadata.name && old.id() == flow.id())?
        .spec;
    let same = old.vhost == flow.spec.vhost
        && old.rabbitmq_cluster_reference == flow.spec.rabbitmq_cluster_reference;
    (!same)
        .then(|| "vhost and rabbitmqClusterReference cannot be changed: create a new flow".into())
}

/// The flows of one vhost after `kubectl apply`, in the operator's order: the oldest first.
fn as_applied(mut flows: Vec<FlowExpiration>, given: Vec<FlowExpiration>) -> Vec<FlowExpiration> {
    flows.retain(|flow| !flow.is_retained());
    flows.sort_by_cached_key(|flow| (flow.creation_timestamp(), flow.id()));
    let positions: HashMap<_, _> = flows.iter().map(FlowExpiration::id).zip(0..).collect();
    let known = flows.len();
    for flow in given {
        let Some(&position) = positions.get(&flow.id()) else {
            flows.push(flow);
            continue;
        };
        let old: &mut FlowExpiration = &mut flows[position];
        old.annotations_mut().extend(flow.metadata.annotations.into_iter().flatten());
        old.spec = flow.spec;
    }
    // Those that one command creates are of the same second.
    flows[known..].sort_by_cached_key(FlowExpiration::id);
    flows
}

fn detail_for(flows: &[Flow]) -> Detail {
    if flows.iter().any(Flow::needs_statistics) { Detail::Full } else { Detail::WhereLimited }
}
