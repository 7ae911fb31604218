//! The ConfigMap that a job mounts as Hadoop's configuration, and Tidemark's copy of it.
//!
//! A copy's name encodes its ORC settings, so that a rollback finds the earlier copy. Its owner is
//! the FlinkDeployment, which must keep running if the StreamJob is deleted.
//!
//! Flink points `HADOOP_CONF_DIR` at the mount, which hides the files of the image and of the Flink
//! operator. Tidemark cannot read those, so it mounts nothing where they may exist.

use std::time::Instant;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Resource, ResourceExt};

use crate::flink::{self, Cluster};
use crate::flink_operator::FlinkResource;
use crate::flink_operator::memory_fields::{
    self, HADOOP_CONFIG_MAP_KEY, MemoryFieldError, ORC_SOURCE_KEY,
};
use crate::flink_operator::target::Target;
use crate::format::sanitize_text;
use crate::k8s::{config_map, describe_api_error};
use crate::memory::{CoreSite, CoreSiteError, MemoryChanges, OrcSettings};
use crate::rescale::{Mode, ReconcileError};
use crate::scaling::Reason;
use crate::settings::{Settings, is_object_name};

const CORE_SITE_FILE: &str = "core-site.xml";
/// In a copy's name. A name without it has the fields of version 1.
const NAME_VERSION: &str = "v1-";

#[derive(Clone, Debug, thiserror::Error)]
pub enum HadoopError {
    #[error("Hadoop's configuration has not been read.")]
    NotRead,
    #[error("{0:?} is not the name of a ConfigMap.")]
    InvalidName(String),
    #[error("Cannot read ConfigMap {name}: {cause}.")]
    Read { name: String, cause: String },
    #[error("Cannot write ConfigMap {name}: {cause}.")]
    Write { name: String, cause: String },
    #[error("The {CORE_SITE_FILE} of ConfigMap {0} is binary data. Save it as UTF-8.")]
    Binary(String),
    #[error("The {CORE_SITE_FILE} of ConfigMap {0} cannot be used: {1}.")]
    CoreSite(String, CoreSiteError),
    #[error(transparent)]
    Field(#[from] MemoryFieldError),
}

pub struct HadoopMount {
    name: Option<String>,
    read_at: Instant,
    /// The job's run at the time of reading. `None` if Flink could not be read.
    run: Option<u64>,
    /// The ORC settings in effect.
    pub settings: Result<OrcSettings, HadoopError>,
    /// The ORC settings in the user's files. Nothing looser is written.
    pub user_settings: OrcSettings,
    /// Why no copy of the user's files can be mounted.
    pub blocker: Option<HadoopError>,
}

impl HadoopMount {
    /// Reads it when its name or the job's `run` changes, and once per metrics window. That
    /// propagates the user's edits of their ConfigMap to the copy, and recreates a deleted copy.
    pub async fn refresh(
        cached: &mut Option<Box<Self>>,
        (cluster, run): (&Cluster, u64),
        target: &Target,
        settings: &Settings,
        client: &Client,
    ) {
        // The cluster's pods mount it, so a session job's configuration does not apply.
        let name = target.cluster().and_then(get_mounted_name);
        let is_current = |cached: &Self| {
            let age = cached.read_at.elapsed().as_secs_f64();
            cached.name == name
                && cached.run == Some(run)
                && cached.settings.is_ok()
                && age < settings.policy.metrics_window
        };
        if cached.as_deref().is_some_and(is_current) {
            return;
        }
        let (own, read_at) = (OrcSettings::default(), Instant::now());
        // Until the reads below finish, nothing may be mounted: this future can be cancelled.
        let blocker = Some(HadoopError::NotRead);
        let unread =
            Self { name, read_at, run: None, settings: Ok(own), user_settings: own, blocker };
        let mounted = cached.insert(Box::new(unread));
        let Some(resource) = target.cluster() else { return };
        let copied = mounted.name.as_ref().and_then(|name| parse_copy_name(resource, name));
        let files = HadoopFiles::read(resource, get_source_name(resource).as_deref(), client).await;
        let own = files.as_ref().map_err(Clone::clone).and_then(HadoopFiles::read_settings);
        mounted.user_settings = own.clone().unwrap_or_default();
        mounted.settings = copied.map_or(own, |copied| Ok(copied.tighten(mounted.user_settings)));
        let synced = async {
            let files = files?;
            let own_copy = copied
                .zip(mounted.name.as_ref())
                .filter(|_| target.get_own_task_managers().is_some());
            if let Some((copied, name)) = own_copy.filter(|_| settings.mode == Mode::Auto) {
                let copy = files.build_copy(copied.tighten(mounted.user_settings))?;
                write_copy(resource, name, copy, client).await.map_err(|error| {
                    HadoopError::Write { name: name.clone(), cause: describe_api_error(&error) }
                })?;
            }
            // A trial change detects an entry that is marked final.
            files.build_copy(OrcSettings { rows: 1, pool: 1e-4, stripe: 1 }).map(drop)
        };
        let copy_obstacle = synced.await.err();
        let unmounted_source = match mounted.name {
            Some(_) => Ok(None),
            None => find_unmounted_source(cluster).await,
        };
        mounted.run = unmounted_source.is_ok().then_some(run);
        let hidden = unmounted_source.unwrap_or_else(|error| Some(format!("the image ({error})")));
        let hidden = hidden.map(|location| MemoryFieldError::HidesHadoopFiles(location).into());
        mounted.blocker = hidden.or(copy_obstacle);
    }
}

/// Where a job whose spec names no ConfigMap may have Hadoop files that a mount would hide.
async fn find_unmounted_source(cluster: &Cluster) -> Result<Option<String>, flink::FlinkError> {
    if let Some(directory) = cluster.find_class_path_directory().await? {
        return Ok(Some(format!("{:?}, on Flink's class path", sanitize_text(&directory, 200))));
    }
    let is_parent_first = cluster.is_parent_first().await?;
    Ok(is_parent_first
        .then(|| "the job's jar, as classloader.resolve-order is parent-first".into()))
}

/// Writes the copy for `settings`, and returns the changes that mount it.
pub async fn prepare_mount(
    resource: &FlinkResource,
    settings: OrcSettings,
    client: &Client,
) -> Result<MemoryChanges, ReconcileError> {
    let source = get_source_name(resource);
    let files = HadoopFiles::read(resource, source.as_deref(), client).await;
    let copy = files.and_then(|files| files.build_copy(settings));
    let copy =
        copy.map_err(|error| ReconcileError::hold(Reason::KubernetesError, error.to_string()))?;
    let name = build_copy_name(resource, settings);
    write_copy(resource, &name, copy, client)
        .await
        .map_err(ReconcileError::kubernetes("write Hadoop's configuration"))?;
    Ok(memory_fields::compute_changes(
        resource,
        [(HADOOP_CONFIG_MAP_KEY.into(), Some(name)), (ORC_SOURCE_KEY.into(), source)],
    ))
}

fn build_name_prefix(resource: &FlinkResource) -> String {
    format!("tidemark-orc-{:.8}-", resource.object.uid().unwrap_or_default())
}

fn build_copy_name(
    resource: &FlinkResource,
    OrcSettings { rows, pool, stripe }: OrcSettings,
) -> String {
    format!(
        "{}{NAME_VERSION}{rows}-{:.0}-{stripe}",
        build_name_prefix(resource),
        (pool * 1e4).max(1.0)
    )
}

/// `None` unless `name` is the name of a copy.
fn parse_copy_name(resource: &FlinkResource, name: &str) -> Option<OrcSettings> {
    let fields = name.strip_prefix(&build_name_prefix(resource))?;
    let mut parts = fields.strip_prefix(NAME_VERSION).unwrap_or(fields).split('-');
    let mut next = || parts.next()?.parse::<u64>().ok();
    Some(OrcSettings {
        rows: next()?.try_into().ok()?,
        pool: next()? as f64 / 1e4,
        stripe: next()?,
    })
}

fn get_mounted_name(resource: &FlinkResource) -> Option<String> {
    Some(memory_fields::get_field_value(resource, HADOOP_CONFIG_MAP_KEY)?.trim().to_owned())
}

/// The name of the user's ConfigMap, if any.
fn get_source_name(resource: &FlinkResource) -> Option<String> {
    let mounted = get_mounted_name(resource)?;
    match parse_copy_name(resource, &mounted) {
        Some(_) => memory_fields::get_field_value(resource, ORC_SOURCE_KEY),
        None => Some(mounted),
    }
}

fn build_config_map_api(resource: &FlinkResource, client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), &resource.name().namespace)
}

async fn write_copy(
    resource: &FlinkResource,
    name: &str,
    copy: ConfigMap,
    client: &Client,
) -> kube::Result<()> {
    let owner = resource.object.owner_ref(&resource.kind.to_api_resource());
    config_map::apply_config_map(&build_config_map_api(resource, client), name, owner, copy).await
}

struct HadoopFiles(ConfigMap);

impl HadoopFiles {
    async fn read(
        resource: &FlinkResource,
        name: Option<&str>,
        client: &Client,
    ) -> Result<Self, HadoopError> {
        let Some(name) = name else { return Ok(Self(ConfigMap::default())) };
        // It becomes a part of the request's path.
        if !is_object_name(name) {
            return Err(HadoopError::InvalidName(name.into()));
        }
        let config_map = build_config_map_api(resource, client).get(name).await;
        let config_map = config_map.map_err(|error| HadoopError::Read {
            name: name.into(),
            cause: describe_api_error(&error),
        })?;
        match config_map
            .binary_data
            .as_ref()
            .is_some_and(|files| files.contains_key(CORE_SITE_FILE))
        {
            true => Err(HadoopError::Binary(name.into())),
            false => Ok(Self(config_map)),
        }
    }

    fn query_core_site<T>(
        &self,
        query: impl Fn(CoreSite) -> Result<T, CoreSiteError>,
    ) -> Result<T, HadoopError> {
        let text = self.0.data.as_ref().and_then(|files| files.get(CORE_SITE_FILE));
        let result = CoreSite::parse(text.map_or(CoreSite::EMPTY, String::as_str)).and_then(query);
        result.map_err(|error| HadoopError::CoreSite(self.0.name_any(), error))
    }

    fn read_settings(&self) -> Result<OrcSettings, HadoopError> {
        self.query_core_site(|file| file.read_settings())
    }

    fn build_copy(&self, settings: OrcSettings) -> Result<ConfigMap, HadoopError> {
        let mut files = self.0.data.clone().unwrap_or_default();
        files.insert(
            CORE_SITE_FILE.into(),
            self.query_core_site(|file| file.append_settings(settings))?,
        );
        Ok(ConfigMap {
            data: Some(files),
            binary_data: self.0.binary_data.clone(),
            ..ConfigMap::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::flink_operator::FlinkKind;

    #[test]
    fn the_name_of_a_released_copy_is_recognised() {
        let name = "tidemark-orc-0123abcd-216-5000-33554432";
        let object = json!({
            "metadata": {"uid": "0123abcd-0000-4000-8000-000000000000"},
            "spec": {"flinkConfiguration": {HADOOP_CONFIG_MAP_KEY: name, "tidemark.orc.source": "hadoop"}},
        });
        let resource =
            FlinkResource::new(FlinkKind::FlinkDeployment, serde_json::from_value(object).unwrap());
        let expected = OrcSettings { rows: 216, pool: 0.5, stripe: 32 << 20 };
        assert_eq!(parse_copy_name(&resource, name), Some(expected));
        let versioned = "tidemark-orc-0123abcd-v1-216-5000-33554432";
        assert_eq!(build_copy_name(&resource, expected), versioned);
        assert_eq!(parse_copy_name(&resource, versioned), Some(expected));
        assert_eq!(parse_copy_name(&resource, &versioned.replace("v1", "v2")), None);
        assert_eq!(get_source_name(&resource).as_deref(), Some("hadoop"));
    }
}
