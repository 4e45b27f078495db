//! What several files say of one broker, put together as the broker would.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, hash_map::Entry},
    io::Read,
};

use serde::Deserialize;
use serde_json::{Value, error::Category};

use super::{
    FileError, Input,
    export::Export,
    lists, manifests,
    rows::{BindingRow, ExchangeRow, PolicyRow, QueueRow, VhostRow},
    yaml,
};
use crate::{
    audit::{Gap, Topology},
    model::{
        DestinationType, Exchange, Finding, Policy, QueueType, Reason, Severity, Snapshot, Version,
    },
};

#[derive(Default)]
pub struct Catalog {
    /// `None` holds the objects that name no vhost.
    vhosts: BTreeMap<Option<String>, Vhost>,
    pub version: Option<Version>,
    /// The names by which manifests refer to their brokers.
    pub(super) brokers: BTreeSet<String>,
    pub(super) has_exchanges: bool,
    pub(super) has_bindings: bool,
    pub(super) has_policies: bool,
    pub(super) lacks_arguments: bool,
}

#[derive(Default)]
pub(super) struct Vhost {
    pub default_kind: Option<QueueType>,
    pub queues: Vec<QueueRow>,
    pub exchanges: Vec<Exchange>,
    pub bindings: Vec<BindingRow>,
    pub policies: Vec<Policy>,
    pub operator_policies: Vec<Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
pub(super) enum Kind {
    Vhost,
    Queue,
    Exchange,
    Binding,
    Policy,
    OperatorPolicy,
}

impl Catalog {
    pub fn read(inputs: Vec<Input>) -> Result<Self, FileError> {
        let mut catalog = Self::default();
        for input in inputs {
            let known = match input.is_json() {
                true => catalog.add_json(&input).map_err(|problem| input.error(problem))?,
                false => catalog.add_yaml(&input)?,
            };
            if !known && !input.incidental {
                return Err(input.error(
                    "holds no definitions export, topology-operator manifest or rabbitmqadmin list",
                ));
            }
        }
        Ok(catalog)
    }

    fn add_json(&mut self, input: &Input) -> Result<bool, String> {
        let mut text = Vec::with_capacity(input.text.len());
        let stripped =
            json_comments::StripComments::new(input.text.as_bytes()).read_to_end(&mut text);
        stripped.or(Err("is not JSON, or is cut short: export it again"))?;
        if text.trim_ascii().is_empty() {
            return Ok(false);
        }
        // An export is large, and is spared the detour through a tree of values.
        if text.trim_ascii_start().starts_with(b"{") {
            let export: Export = serde_json::from_slice(&text).map_err(describe)?;
            if export.is_one() {
                return export.add_to(self).map(|()| true);
            }
        }
        self.add_document(input, &serde_json::from_slice(&text).map_err(describe)?)
    }

    fn add_yaml(&mut self, input: &Input) -> Result<bool, FileError> {
        // A folder may hold templates and other files that are no YAML at all.
        if input.incidental && !input.text.contains(manifests::GROUP) {
            return Ok(false);
        }
        let mut known = false;
        for document in yaml::documents(input)? {
            known |= self.add_document(input, &document).map_err(|problem| input.error(problem))?;
        }
        Ok(known)
    }

    fn add_document(&mut self, input: &Input, document: &Value) -> Result<bool, String> {
        if document.get("kind").is_some() {
            let mut objects = yaml::objects(document).into_iter();
            return objects.try_fold(false, |known, (_, o)| Ok(manifests::add(self, o)? || known));
        }
        if let Some(rows) = document.as_array().or(document["items"].as_array()) {
            if document["page_count"].as_u64().is_some_and(|pages| pages > 1) {
                return Err("is one page of a longer list: fetch it without paging".into());
            }
            return lists::add(self, &input.name, rows);
        }
        match Export::deserialize(document) {
            Ok(export) if export.is_one() => export.add_to(self).map(|()| true),
            _ => Ok(false),
        }
    }

    pub(super) fn vhost(&mut self, name: Option<String>) -> &mut Vhost {
        self.vhosts.entry(name).or_default()
    }

    pub(super) fn add_vhost(&mut self, row: VhostRow) {
        let kind = row.default_kind();
        let vhost = self.vhost(Some(row.name));
        vhost.default_kind = kind.or(vhost.default_kind);
    }

    pub(super) fn add_row(
        &mut self,
        kind: Kind,
        vhost: Option<String>,
        row: &Value,
    ) -> serde_json::Result<()> {
        let policy = || PolicyRow::deserialize(row).map(Policy::from);
        match kind {
            Kind::Vhost => self.add_vhost(VhostRow::deserialize(row)?),
            Kind::Queue => self.vhost(vhost).queues.push(QueueRow::deserialize(row)?),
            Kind::Exchange => {
                self.vhost(vhost).exchanges.push(ExchangeRow::deserialize(row)?.into())
            }
            Kind::Binding => self.vhost(vhost).bindings.push(BindingRow::deserialize(row)?),
            Kind::Policy => self.vhost(vhost).policies.push(policy()?),
            Kind::OperatorPolicy => self.vhost(vhost).operator_policies.push(policy()?),
        }
        self.has_exchanges |= kind == Kind::Exchange;
        self.has_bindings |= kind == Kind::Binding;
        self.has_policies |= kind == Kind::Policy;
        Ok(())
    }

    /// One for each vhost. Objects that name none go to the only one there is, or to `fallback`.
    pub fn into_topologies(mut self, fallback: &str) -> Vec<Topology> {
        if let Some(unnamed) = self.vhosts.remove(&None) {
            let only = self.vhosts.keys().next().filter(|_| self.vhosts.len() == 1).cloned();
            self.vhost(only.unwrap_or(Some(fallback.into()))).absorb(unnamed);
        }
        let mut policies = self.vhosts.values().flat_map(|vhost| &vhost.policies);
        // From 4.0 on, a broker refuses such a policy.
        let mirrors = policies.any(|policy| policy.definition.contains_key("ha-mode"));
        let assumed = if mirrors { Version(3, 13, 7) } else { Version::default() };
        let gaps = [
            (!self.has_exchanges, Gap::Exchanges),
            (!self.has_bindings, Gap::Bindings),
            (!self.has_policies, Gap::Policies),
            (self.lacks_arguments, Gap::Arguments),
            (self.version.is_none(), Gap::Version(assumed)),
            (self.brokers.len() > 1, Gap::SeveralBrokers),
        ];
        let gaps: BTreeSet<_> =
            gaps.into_iter().filter_map(|(so, gap)| so.then_some(gap)).collect();
        let version = self.version.unwrap_or(assumed);
        let vhosts = self.vhosts.into_iter();
        vhosts.map(|(name, own)| own.build(name.unwrap_or_default(), version, &gaps)).collect()
    }
}

fn describe(error: serde_json::Error) -> String {
    let place = format!("line {}, column {}", error.line(), error.column());
    let text = error.to_string();
    match (error.classify(), text.rsplit_once(", expected ")) {
        (Category::Eof, _) => format!("is cut short at {place}: export it again"),
        // What comes before quotes the value.
        (Category::Data, Some((_, expected))) => {
            format!("is no definitions export: expected {}", expected.replace("f64", "a number"))
        }
        (Category::Data, None) => format!("is no definitions export: {text}"),
        _ if text.starts_with("recursion") => format!("is nested too deeply at {place}"),
        _ => format!("is not valid JSON: {text}"),
    }
}

impl Vhost {
    fn absorb(&mut self, other: Self) {
        self.default_kind = self.default_kind.or(other.default_kind);
        self.queues.extend(other.queues);
        self.exchanges.extend(other.exchanges);
        self.bindings.extend(other.bindings);
        self.policies.extend(other.policies);
        self.operator_policies.extend(other.operator_policies);
    }

    fn build(self, vhost: String, version: Version, gaps: &BTreeSet<Gap>) -> Topology {
        let mut clashes = Vec::new();
        let mut clash = |what: &str, name: &str, winner: &str| {
            let message = format!(
                "the {what} {name:?} is declared twice, differently, and the one applied {winner} \
                 counts, as it does here: rename or remove one"
            );
            clashes.push(Finding::new(Severity::Warning, Reason::Conflict, &vhost, message));
        };
        let kind = self.default_kind.unwrap_or_default();
        let queues = self.queues.into_iter().map(|row| row.into_queue(kind));
        let queues = distinct(queues, |q| &q.name, |name| clash("queue", name, "first"));
        let exchanges =
            distinct(self.exchanges, |x| &x.name, |name| clash("exchange", name, "first"));
        let [policies, operator_policies] = [self.policies, self.operator_policies].map(|all| {
            distinct(all.into_iter().rev(), |p| &p.name, |name| clash("policy", name, "last"))
        });

        let mut only_exchanges: HashSet<_> = exchanges.iter().map(|x| x.name.as_str()).collect();
        for queue in &queues {
            only_exchanges.remove(queue.name.as_str());
        }
        let kind_of = |name: &str| match only_exchanges.contains(name) {
            true => DestinationType::Exchange,
            false => DestinationType::Queue,
        };
        let bindings = self.bindings.into_iter().map(|row| row.into_binding(kind_of));
        let bindings = bindings.filter(|binding| !binding.source.is_empty()).collect();

        let mut gaps = gaps.clone();
        gaps.extend(queues.is_empty().then_some(Gap::Queues));
        let snapshot = Snapshot {
            vhost,
            version,
            queues,
            exchanges,
            bindings,
            policies,
            operator_policies,
            lacks_death_headers: false,
        };
        Topology { snapshot, gaps, clashes }
    }
}

/// The first of each name. `clash` hears of a later one that differs.
fn distinct<T: PartialEq>(
    all: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> &String,
    mut clash: impl FnMut(&str),
) -> Vec<T> {
    let (mut kept, mut positions) = (Vec::new(), HashMap::new());
    for item in all {
        match positions.entry(name(&item).clone()) {
            Entry::Vacant(entry) => {
                entry.insert(kept.len());
                kept.push(item);
            }
            Entry::Occupied(entry) if kept[*entry.get()] != item => clash(entry.key()),
            Entry::Occupied(_) => {}
        }
    }
    kept
}
