//! Fleet-wide limits: the administrator's freeze, and the fleet's restart budget.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tracing::warn;

use crate::k8s::lock;
use crate::rescale::ReconcileError;
use crate::rescale::budget::{FleetBudget, Urgency};
use crate::rescale::{FREEZE_CONFIG_MAP, Freeze};
use crate::scaling::{Hold, Reason};

const FREEZE_KEY: &str = "freeze";
/// How long the freeze is cached for decisions. It is read again before an action.
const FREEZE_CACHE_TTL: Duration = Duration::from_secs(5);

/// The ConfigMap exists to stop something, so a missing or invalid value freezes everything.
fn parse_freeze(config_map: Option<ConfigMap>) -> Freeze {
    let Some(config_map) = config_map else { return Freeze::None };
    let value = config_map.data.unwrap_or_default().remove(FREEZE_KEY);
    value.and_then(|value| value.trim().parse().ok()).unwrap_or(Freeze::All)
}

pub struct FleetLimits {
    cached_freeze: Mutex<(Freeze, Option<Instant>)>,
    budget: Mutex<FleetBudget>,
    started: Instant,
}

impl Default for FleetLimits {
    fn default() -> Self {
        Self { cached_freeze: Mutex::default(), budget: Mutex::default(), started: Instant::now() }
    }
}

impl FleetLimits {
    /// Reads the freeze from the API server. Must be called before every restart.
    pub async fn read_freeze(&self, client: &Client) -> Result<Freeze, ReconcileError> {
        let config_map =
            Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(FREEZE_CONFIG_MAP).await;
        let freeze = parse_freeze(
            config_map.map_err(ReconcileError::kubernetes("read the freeze ConfigMap"))?,
        );
        let (before, _) =
            std::mem::replace(&mut *lock(&self.cached_freeze), (freeze, Some(Instant::now())));
        if freeze != before {
            warn!(?freeze, "the freeze has changed");
        }
        Ok(freeze)
    }

    /// The cached freeze. One job refreshes it for all, and the others do not wait.
    pub async fn get_cached_freeze(&self, client: &Client) -> Freeze {
        let (cached, is_stale) = {
            let (cached, read_at) = &mut *lock(&self.cached_freeze);
            let is_stale = read_at.is_none_or(|at| at.elapsed() >= FREEZE_CACHE_TTL);
            *read_at = if is_stale { Some(Instant::now()) } else { *read_at };
            (*cached, is_stale)
        };
        if is_stale { self.read_freeze(client).await.unwrap_or(cached) } else { cached }
    }

    pub fn acquire_budget(&self, uid: &str, urgency: Urgency, limit: usize) -> Result<(), Hold> {
        let mut budget = lock(&self.budget);
        if budget.try_admit(uid, urgency, limit, self.started.elapsed().as_secs_f64()) {
            return Ok(());
        }
        let message = format!(
            "A rescale is due, and is one of {} in the queue. At most {limit} jobs \
             restart in a minute (fleet.restarts-per-minute), the most urgent first.",
            budget.get_waiting_count()
        );
        Err(Hold::new(Reason::FleetBudget, message))
    }

    pub fn leave_queue(&self, uid: &str) {
        lock(&self.budget).leave_queue(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_freeze_value_freezes_everything() {
        assert_eq!(parse_freeze(None), Freeze::None);
        for (key, value, expected) in [
            (FREEZE_KEY, "none", Freeze::None),
            (FREEZE_KEY, "scale-downs\n", Freeze::ScaleDowns),
            (FREEZE_KEY, "scaledowns", Freeze::All),
            ("frieze", "none", Freeze::All),
        ] {
            let data = Some([(key.into(), value.into())].into());
            assert_eq!(parse_freeze(Some(ConfigMap { data, ..Default::default() })), expected);
        }
    }
}
