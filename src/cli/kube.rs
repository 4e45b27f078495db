//! The cluster, as kubectl's own flags choose it.

use std::{collections::BTreeSet, path::PathBuf};

use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::DeserializeGuard,
};

use super::Error;
use crate::{
    api::{ConnectionRef, FlowExpiration},
    broker::{Management, REQUEST_TIMEOUT},
    cluster::{self, Tenancy},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeArgs {
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// The namespace of flows that name none [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl KubeArgs {
    /// Whether the user chose a cluster on the command line.
    pub fn is_explicit(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    fn read(&self) -> Result<Kubeconfig, KubeconfigError> {
        match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::from_env()?.map_or_else(Kubeconfig::read, Ok),
        }
    }

    pub fn has_kubeconfig(&self) -> bool {
        self.read().is_ok_and(|config| !config.contexts.is_empty())
    }

    /// `-n`, or else the context's, or else `default`. It asks no server.
    pub fn namespace(&self) -> String {
        let of_context = || {
            let config = self.read().ok()?;
            let name = self.context.clone().or(config.current_context)?;
            config.contexts.into_iter().find(|context| context.name == name)?.context?.namespace
        };
        self.namespace.clone().or_else(of_context).unwrap_or("default".into())
    }

    pub async fn client(&self) -> Result<Client, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        // The parser's own message would quote the file, and its tokens.
        let mut config = match self.read() {
            Ok(kubeconfig) => Config::from_custom_kubeconfig(kubeconfig, &options).await?,
            Err(_) if self.is_explicit() => return Err("the kubeconfig cannot be read".into()),
            Err(_) => Config::incluster()
                .or(Err("no kubeconfig can be read: give --broker URL or --definitions PATH"))?,
        };
        config.connect_timeout = Some(REQUEST_TIMEOUT);
        config.read_timeout = Some(REQUEST_TIMEOUT);
        Ok(config.try_into()?)
    }
}

/// The broker that a flow's reference leads to, and who may use it.
pub async fn connect(
    client: &Client,
    reference: &ConnectionRef,
) -> Result<(Management, Tenancy), Error> {
    let connection = cluster::resolve(client, reference).await?;
    Ok((Management::new(connection.endpoint?)?, connection.tenancy))
}

/// The flows of all namespaces, or of `namespaces` for a user who may not list more.
pub async fn all_flows(
    client: &Client,
    namespaces: BTreeSet<String>,
) -> Result<Vec<FlowExpiration>, Error> {
    match list(Api::all(client.clone())).await {
        Ok(flows) => Ok(flows),
        Err(kube::Error::Api(status)) if status.code == 403 => flows_in(client, namespaces).await,
        Err(error) => none_without_crd(error),
    }
}

pub async fn flows_in(
    client: &Client,
    namespaces: impl IntoIterator<Item = String>,
) -> Result<Vec<FlowExpiration>, Error> {
    let mut flows = Vec::new();
    for namespace in namespaces {
        let listed = list(Api::namespaced(client.clone(), &namespace)).await;
        flows.extend(listed.or_else(none_without_crd)?);
    }
    Ok(flows)
}

/// Like the operator, it passes over a flow that cannot be read.
async fn list(api: Api<DeserializeGuard<FlowExpiration>>) -> kube::Result<Vec<FlowExpiration>> {
    Ok(api.list(&Default::default()).await?.into_iter().filter_map(|flow| flow.0.ok()).collect())
}

fn none_without_crd(error: kube::Error) -> Result<Vec<FlowExpiration>, Error> {
    match error {
        kube::Error::Api(status) if status.code == 404 => Ok(Vec::new()),
        other => Err(explain(other)),
    }
}

pub fn explain(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => format!("the cluster says: {}", status.message).into(),
        other => format!("the cluster cannot be reached: {other}").into(),
    }
}
