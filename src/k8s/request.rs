//! The scopes and parameters of requests to the API server.

use kube::api::{Api, ApiResource, PatchParams, PostParams};
use kube::core::{DynamicResourceScope, NamespaceResourceScope};
use kube::{Client, Resource};

use super::MANAGER;

/// The API of a kind in `namespace`, or in all namespaces for `None`.
pub fn build_api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Like [`build_api`], for the kind that `resource` describes.
pub fn build_dynamic_api<K>(
    client: &Client,
    namespace: Option<&str>,
    resource: &ApiResource,
) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, resource),
        None => Api::all_with(client.clone(), resource),
    }
}

pub fn build_post_params() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

pub fn build_patch_params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}
