//! A cache of one kind of resource.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kube::{Resource, ResourceExt};

use super::lock;

/// Namespace and name.
pub type ObjectKey = (String, String);

pub fn get_object_key(object: &impl Resource) -> ObjectKey {
    (object.namespace().unwrap_or_default(), object.name_any())
}

/// Several watches may update it, each with the objects of one namespace.
pub struct ObjectStore<T>(Mutex<HashMap<ObjectKey, Arc<T>>>);

impl<T> Default for ObjectStore<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ObjectStore<T> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        lock(&self.0).get(key).cloned()
    }

    pub fn count_objects(&self) -> usize {
        lock(&self.0).len()
    }

    pub fn keys(&self, predicate: impl Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
        lock(&self.0).keys().filter(|key| predicate(key)).cloned().collect()
    }

    /// Returns the previous object.
    pub fn replace(&self, key: &ObjectKey, object: Option<Arc<T>>) -> Option<Arc<T>> {
        match object {
            Some(object) => lock(&self.0).insert(key.clone(), object),
            None => lock(&self.0).remove(key),
        }
    }
}
