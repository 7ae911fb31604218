//! The fields that the user's manifests declare, as inferred from a live resource.
//!
//! Tidemark must not write a field that a manifest declares: the tool's next deploy would fail with
//! a conflict, or restore its own value.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::configuration;
use super::patch::FieldChange;
use crate::k8s::MANAGER;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";

/// Field managers of manual edits, which have no manifest to deploy again.
const MANUAL_EDIT_MANAGERS: [&str; 3] = ["kubectl-annotate", "kubectl-edit", "kubectl-patch"];

pub struct Manifest {
    /// The field manager that deploys it.
    pub tool: String,
    /// Whether the tool may revert or fail on an external change while unattended. Only client-side
    /// kubectl is known not to.
    pub enforced: bool,
    /// Whether it is applied server-side, where a newly declared field conflicts with the field's
    /// previous manager.
    pub server_side: bool,
    /// Has the manifest's fields, though not always its values.
    field_tree: Value,
}

impl Manifest {
    pub fn list_for(object: &DynamicObject) -> Vec<Self> {
        let managed = object.managed_fields().iter().filter_map(|entry| {
            let tool = entry.manager.clone()?;
            let fields = entry.fields_v1.as_ref().filter(|_| !is_imperative_manager(&tool))?;
            let server_side = entry.operation.as_deref() == Some("Apply");
            let enforced = server_side || !tool.starts_with("kubectl");
            Some(Self { tool, enforced, server_side, field_tree: build_field_tree(&fields.0) })
        });
        // The annotation still lists a field whose ownership another manager has since taken.
        let applied = object.annotations().get(LAST_APPLIED).and_then(|text| {
            let enforced = object.annotations().contains_key(ARGO_TRACKING);
            let tool = if enforced { "Argo CD" } else { "kubectl apply" }.into();
            Some(Self {
                tool,
                enforced,
                server_side: false,
                field_tree: serde_json::from_str(text).ok()?,
            })
        });
        applied.into_iter().chain(managed).collect()
    }

    pub fn declares(&self, path: &[String]) -> bool {
        !path.iter().fold(&self.field_tree, |node, key| &node[key]).is_null()
    }

    pub fn get_spec(&self) -> &Value {
        &self.field_tree["spec"]
    }

    /// In flat or nested form.
    pub fn declares_overrides(&self) -> bool {
        let keys = configuration::flatten_configuration(&self.get_spec()["flinkConfiguration"]);
        keys.keys().any(|key| configuration::is_overrides_key(key))
    }
}

/// Whether `manager` is Tidemark or a manual edit, neither of which has a manifest.
pub fn is_imperative_manager(manager: &str) -> bool {
    manager.starts_with(MANAGER) || MANUAL_EDIT_MANAGERS.contains(&manager)
}

/// The change of `managedFields` by which the selected managers release `paths`, if they own any.
/// The values stay, and a manifest can then change them without a conflict.
pub fn build_ownership_release(
    object: &DynamicObject,
    is_selected: impl Fn(&str) -> bool,
    paths: &[&[String]],
) -> Option<FieldChange> {
    let mut entries = object.managed_fields().to_vec();
    entries.retain_mut(|entry| {
        let is_selected = entry.manager.as_deref().is_some_and(&is_selected);
        let Some(fields) = entry.fields_v1.as_mut().filter(|_| is_selected) else { return true };
        for (last, parents) in paths.iter().filter_map(|path| path.split_last()) {
            let parent =
                parents.iter().try_fold(&mut fields.0, |set, key| set.get_mut(format!("f:{key}")));
            if let Some(Value::Object(parent)) = parent {
                parent.remove(&format!("f:{last}"));
            }
        }
        fields.0 != json!({})
    });
    (entries != object.managed_fields())
        .then(|| FieldChange::new(&["metadata"], &["managedFields"], json!(entries)))
}

/// A managed field set as a plain object, with `true` for each value.
fn build_field_tree(fields: &Value) -> Value {
    let children = fields.as_object().into_iter().flatten();
    let children =
        children.filter_map(|(key, set)| Some((key.strip_prefix("f:")?, build_field_tree(set))));
    let children: serde_json::Map<_, _> = children.map(|(key, set)| (key.into(), set)).collect();
    if children.is_empty() { true.into() } else { children.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_owners(metadata: Value) -> Vec<(String, bool)> {
        let object = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let owners = Manifest::list_for(&object).into_iter().filter(Manifest::declares_overrides);
        owners.map(|manifest| (manifest.tool, manifest.enforced)).collect()
    }

    #[test]
    fn a_deploy_tool_owns_the_key_in_any_form_and_a_manual_edit_does_not() {
        let nested = json!({"f:pipeline": {".": {}, "f:jobvertex-parallelism-overrides": {}}});
        let entries = [
            ("kustomize-controller", "Apply"),
            ("helm", "Update"),
            ("kubectl", "Apply"),
            ("kubectl-replace", "Update"),
            ("kubectl-edit", "Update"),
            ("tidemark", "Apply"),
        ]
        .map(|(manager, operation)| {
            let fields = json!({"f:spec": {"f:flinkConfiguration": nested}});
            json!({"manager": manager, "operation": operation, "fieldsV1": fields})
        });
        let expected = [
            ("kustomize-controller".into(), true),
            ("helm".into(), true),
            ("kubectl".into(), true),
            ("kubectl-replace".into(), false),
        ];
        assert_eq!(list_owners(json!({"managedFields": entries})), expected);
    }

    #[test]
    fn the_last_applied_manifest_counts_without_any_managed_field() {
        let applied = json!({"spec": {"flinkConfiguration": {configuration::OVERRIDES: "a:1"}}});
        let annotations = json!({LAST_APPLIED: applied.to_string(), ARGO_TRACKING: "shop"});
        assert_eq!(list_owners(json!({"annotations": annotations})), [("Argo CD".into(), true)]);
        assert_eq!(list_owners(json!({"annotations": {LAST_APPLIED: "{"}})), []);
    }
}
