//! What all jobs share during one leader term.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Client;

use super::fleet::claims::Claims;
use super::fleet::limits::FleetLimits;
use super::fleet::pacing::PollScheduler;
use super::fleet::watch::Caches;
use super::observe::address::AddressResolver;
use super::observe::namespace_quotas::NamespaceQuotas;
use super::observe::session::ObserveClients;
use super::report::metrics::ControllerMetrics;
use super::report::writer::ReportClients;
use crate::settings::Settings;

pub struct Services {
    pub client: Client,
    pub addresses: AddressResolver,
    /// The fleet's defaults as written, and the settings that they resolve to without other layers.
    pub fleet_defaults: BTreeMap<String, String>,
    pub fleet_settings: Settings,
    pub caches: Arc<Caches>,
    pub claims: Claims,
    pub scheduler: PollScheduler,
    pub quotas: NamespaceQuotas,
    pub fleet_limits: FleetLimits,
    pub metrics: ControllerMetrics,
}

impl Services {
    pub fn get_observe_clients(&self) -> ObserveClients<'_> {
        ObserveClients { client: &self.client, addresses: &self.addresses, quotas: &self.quotas }
    }

    pub fn get_report_clients(&self) -> ReportClients<'_> {
        ReportClients { client: &self.client, metrics: &self.metrics, caches: &self.caches }
    }
}
