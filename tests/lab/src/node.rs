//! Starting and stopping RabbitMQ.

use std::{
    env, fs, iter,
    net::Ipv4Addr,
    ops::Deref,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;
use tokio::{net::TcpStream, sync::OnceCell};

use crate::{Authority, Broker, Package, Process, Signal, User, free_port, host::write, scratch};

/// The RabbitMQ releases that the lab runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    V4,
    V3,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::V4, Self::V3];

    pub const fn number(self) -> &'static str {
        match self {
            Self::V4 => "4.2.5",
            Self::V3 => "3.13.7",
        }
    }

    const fn package(self) -> Package {
        Package::new("rabbitmq-server", self.number())
    }
}

/// How a [`PrivateBroker`] differs from the shared one.
#[derive(Clone, Debug, Default)]
pub struct BrokerOptions {
    pub version: Version,
    /// `management.path_prefix`, such as `/rabbit`.
    pub path_prefix: &'static str,
    /// The TLS listeners always verify a client's certificate; with this they also demand one.
    pub require_client_certificate: bool,
    /// More lines for `rabbitmq.conf`.
    pub config: String,
    /// To enable beside the management and Prometheus plugins.
    pub plugins: &'static [&'static str],
    /// For what `rabbitmq.conf` has no key for, such as `-rabbit NAME VALUE`.
    pub erlang_flags: &'static str,
}

/// A broker of one's own, to stop and restart. It costs ten seconds of CPU, and ends when dropped.
pub struct PrivateBroker {
    broker: Broker,
    name: String,
    command: Command,
    process: Process,
    folder: TempDir,
}

impl Broker {
    /// The broker that all tests of this process share, each in a vhost of its own.
    pub async fn shared(version: Version) -> &'static Self {
        static SHARED: [OnceCell<PrivateBroker>; 2] = [const { OnceCell::const_new() }; 2];
        let options = BrokerOptions { version, ..BrokerOptions::default() };
        let start = || PrivateBroker::start(options);
        &SHARED[version as usize].get_or_init(start).await.broker
    }
}

impl PrivateBroker {
    pub async fn start(options: BrokerOptions) -> Self {
        Self::join(&options, &[]).await
    }

    /// The nodes of one RabbitMQ cluster.
    pub async fn start_cluster(options: BrokerOptions, size: usize) -> Vec<Self> {
        let mut nodes = Vec::new();
        while nodes.len() < size {
            nodes.push(Self::join(&options, &nodes).await);
        }
        nodes
    }

    /// Shuts it down cleanly.
    pub async fn stop(&mut self) {
        self.process.end(Signal::Term).await;
    }

    /// Ends it as a crash would.
    pub async fn kill(&mut self) {
        self.process.end(Signal::Kill).await;
    }

    /// Stops it if it runs, and starts it on the same ports with the same data.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.process = Process::spawn(&mut self.command, &self.folder.path().join("log"));
        self.ready().await;
    }

    /// Starts it again with all its vhosts, users and policies lost.
    pub async fn restart_empty(&mut self) {
        self.kill().await;
        fs::remove_dir_all(self.folder.path().join("data")).expect("remove the broker's data");
        self.restart().await;
    }

    /// Restarts it as `version` on the same data, with `config` added to `rabbitmq.conf`.
    pub async fn upgrade(&mut self, version: Version, config: &str) {
        self.enable_feature_flags().await;
        let home = self.folder.path();
        let before = fs::read_to_string(home.join("rabbitmq.conf")).expect("read rabbitmq.conf");
        write(home, "rabbitmq.conf", &format!("{before}{config}\n"));

        let prefix = version.package().prefix().await;
        let settings = self.command.get_envs().filter(|(name, _)| *name != "PATH");
        let mut command = server(&prefix, home);
        command.envs(settings.filter_map(|(name, value)| Some((name, value?))));
        (self.command, self.broker.version) = (command, version);
        self.restart().await;
    }

    /// Its Erlang node name.
    pub fn node_name(&self) -> &str {
        &self.name
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    async fn join(options: &BrokerOptions, peers: &[Self]) -> Self {
        let prefix = options.version.package().prefix().await;
        let broker = Broker::on_free_ports(options);
        let distribution_port = free_port();
        let name = format!("rabbit{distribution_port}@localhost");
        let folder = scratch();
        let home = folder.path();

        let mut config = configuration(&broker, options, home);
        let members = peers.iter().map(Self::node_name).chain([name.as_str()]);
        for (index, member) in members.enumerate() {
            config += &format!("cluster_formation.classic_config.nodes.{index} = {member}\n");
        }
        let config = write(home, "rabbitmq.conf", &config);
        let plugins = [&["rabbitmq_management", "rabbitmq_prometheus"], options.plugins].concat();
        let plugins = format!("[{}].", plugins.join(","));
        let cookie = write(home, ".erlang.cookie", &COOKIE);
        fs::set_permissions(cookie, fs::Permissions::from_mode(0o400)).expect("hide the cookie");

        let mut command = server(&prefix, home);
        command
            .env("HOME", home)
            .env("LANG", "C.UTF-8")
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", port_mapper(&prefix).await.to_string())
            .env("RABBITMQ_NODENAME", &name)
            .env("RABBITMQ_DIST_PORT", distribution_port.to_string())
            .env("RABBITMQ_CONFIG_FILE", config)
            .env("RABBITMQ_CONF_ENV_FILE", home.join("none"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", write(home, "plugins", &plugins))
            .env("RABBITMQ_MNESIA_BASE", home.join("data"))
            .env("RABBITMQ_LOG_BASE", home)
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u")
            .env(
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                [ERLANG_FLAGS, options.erlang_flags].join(" "),
            )
            // The script then execs the VM, so that signals reach the broker itself.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        let process = Process::spawn(&mut command, &home.join("log"));
        let node = Self { broker, name, command, process, folder };
        node.ready().await;
        node
    }

    async fn ready(&self) {
        self.process.ready_when(|| self.broker.is_up()).await;
    }
}

impl Deref for PrivateBroker {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

/// No busy waiting, so that an idle broker leaves the cores alone.
const ERLANG_FLAGS: &str = "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false \
                            -kernel inet_dist_use_interface {127,0,0,1}";

static COOKIE: LazyLock<String> =
    LazyLock::new(|| iter::repeat_with(fastrand::alphanumeric).take(32).collect());

/// The server that is installed in `prefix`, with its own Erlang and no other environment.
fn server(prefix: &Path, home: &Path) -> Command {
    let mut command = Command::new(prefix.join("lib/rabbitmq/sbin/rabbitmq-server"));
    command.env_clear().current_dir(home).env("PATH", path_with(prefix.join("bin")));
    command
}

fn configuration(broker: &Broker, options: &BrokerOptions, home: &Path) -> String {
    let User { name, password } = broker.admin();
    let ports = &broker.ports;
    let mut config = format!(
        "default_user = {name}
default_pass = {password}
log.console = true
log.console.level = warning
log.file = false
listeners.tcp.1 = 127.0.0.1:{}
listeners.ssl.1 = 127.0.0.1:{}
management.tcp.ip = 127.0.0.1
management.tcp.port = {}
management.ssl.ip = 127.0.0.1
management.ssl.port = {}
prometheus.tcp.ip = 127.0.0.1
prometheus.tcp.port = {}
distribution.listener.interface = 127.0.0.1
cluster_formation.peer_discovery_backend = classic_config
{}
",
        ports.amqp, ports.amqps, ports.http, ports.https, ports.prometheus, options.config
    );
    if !options.path_prefix.is_empty() {
        config += &format!("management.path_prefix = {}\n", options.path_prefix);
    }

    let identity = Authority::lab().server();
    let authority = write(home, "ca.crt", &Authority::lab().certificate());
    let certificate = write(home, "tls.crt", &identity.certificate);
    let key = write(home, "tls.key", &identity.key);
    for listener in ["ssl_options", "management.ssl"] {
        config += &format!(
            "{listener}.cacertfile = {authority}
{listener}.certfile = {certificate}
{listener}.keyfile = {key}
{listener}.verify = verify_peer
{listener}.fail_if_no_peer_cert = {}
",
            options.require_client_certificate
        );
    }
    config
}

/// The port of this process's epmd. One that a broker started itself would outlive it.
async fn port_mapper(prefix: &Path) -> u16 {
    static EPMD: OnceCell<(u16, Process, TempDir)> = OnceCell::const_new();
    let start = async || {
        let (port, folder) = (free_port(), scratch());
        let mut command = Command::new(prefix.join("bin/epmd"));
        command.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
        let process = Process::spawn(&mut command, &folder.path().join("log"));
        let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port));
        process.ready_when(connect).await;
        (port, process, folder)
    };
    EPMD.get_or_init(start).await.0
}

fn path_with(first: PathBuf) -> std::ffi::OsString {
    let path = env::var_os("PATH").unwrap_or_default();
    env::join_paths(iter::once(first).chain(env::split_paths(&path))).expect("a valid PATH")
}
