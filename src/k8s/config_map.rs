//! Applies ConfigMaps that are garbage-collected with their owner.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Api, ObjectMeta, PatchParams};

use super::MANAGER;
use crate::api::build_apply_patch;

pub async fn apply_config_map(
    api: &Api<ConfigMap>,
    name: &str,
    owner: Option<OwnerReference>,
    content: ConfigMap,
) -> kube::Result<()> {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some([("app.kubernetes.io/managed-by".into(), MANAGER.into())].into()),
        owner_references: owner.map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let (params, map) = (PatchParams::apply(MANAGER).force(), ConfigMap { metadata, ..content });
    api.patch_metadata(name, &params, &build_apply_patch(&map)?).await.map(drop)
}
