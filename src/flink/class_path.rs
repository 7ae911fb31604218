//! Where a cluster's JVMs find resources such as Hadoop's `core-site.xml`.

use serde::Deserialize;

use super::{Cluster, FlinkError, RequestStep};

impl Cluster {
    /// The first directory on the JobManager's class path.
    ///
    /// Flink's `config.sh` appends Hadoop's configuration directory to the class path, whether it
    /// comes from `HADOOP_CONF_DIR`, `HADOOP_HOME`, `HADOOP_CLASSPATH` or `/etc/hadoop/conf`. An
    /// unset variable leaves an empty entry, and a wildcard that matches no jar stays as it is.
    pub async fn find_class_path_directory(&self) -> Result<Option<String>, FlinkError> {
        #[derive(Deserialize)]
        struct JobManagerEnvironment {
            classpath: Vec<String>,
        }
        let environment: JobManagerEnvironment =
            self.get(RequestStep::ReadClassPath, "/jobmanager/environment").await?;
        let is_jar = |entry: &str| entry.ends_with(".jar") || entry.ends_with('*');
        Ok(environment.classpath.into_iter().find(|entry| !entry.is_empty() && !is_jar(entry)))
    }

    /// Whether a resource on the class path takes precedence over one in a job's jar.
    pub async fn is_parent_first(&self) -> Result<bool, FlinkError> {
        #[derive(Deserialize)]
        struct ClusterConfigEntry {
            key: String,
            value: String,
        }
        let entries: Vec<ClusterConfigEntry> =
            self.get(RequestStep::ReadClassPath, "/jobmanager/config").await?;
        Ok(entries.iter().any(|ClusterConfigEntry { key, value }| {
            key == "classloader.resolve-order" && value.trim().eq_ignore_ascii_case("parent-first")
        }))
    }
}
