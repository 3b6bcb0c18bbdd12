//! Index templates, which decide how the engine makes an index on its first write.

use std::time::{Duration, Instant};

use elasticsearch::Elasticsearch;
use elasticsearch::indices::{IndicesExistsIndexTemplateParts, IndicesPutIndexTemplateParts};
use eventfan_core::Failure;
use eventfan_json as json;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;

use super::cluster::Cluster;

/// A cluster can be rebuilt under a running worker, and would then guess a mapping.
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// The template of the indices named `<prefix>-*`.
pub struct Template {
    prefix: String,
    content: &'static str,
    checked: Mutex<Option<Instant>>,
}

impl Template {
    pub fn new(name: &str, kind: &str, content: &'static str) -> Self {
        Self {
            prefix: format!("{}-{kind}-v1", name.to_lowercase()),
            content,
            checked: Mutex::default(),
        }
    }

    /// The name of one of its indices, or with `*` of all.
    pub fn index(&self, suffix: &str) -> String {
        [&self.prefix, "-", suffix].concat()
    }

    /// Makes it if it is missing. One that is there stays, since an operator may have tuned it.
    pub async fn ensure(&self, cluster: &Cluster) -> Result<(), Failure> {
        if self
            .checked
            .lock()
            .is_some_and(|checked| checked.elapsed() < CHECK_EVERY)
        {
            return Ok(());
        }
        let name = self.prefix.clone();
        let look = |client: Elasticsearch| async move {
            client
                .indices()
                .exists_index_template(IndicesExistsIndexTemplateParts::Name(&name))
                .send()
                .await
        };
        let found = cluster.send(look).await?;
        match found.status {
            200 => {}
            404 => self.create(cluster).await?,
            _ => return Err(found.failure()),
        }
        *self.checked.lock() = Some(Instant::now());
        Ok(())
    }

    /// With `create`, not even a proxy's stray 404 leads to a template being replaced.
    async fn create(&self, cluster: &Cluster) -> Result<(), Failure> {
        let template = json::to_value(self.content);
        let body =
            json!({ "index_patterns": [self.index("*")], "priority": 200, "template": template });
        let name = self.prefix.clone();
        let create = |client: Elasticsearch| async move {
            let parts = IndicesPutIndexTemplateParts::Name(&name);
            client
                .indices()
                .put_index_template(parts)
                .create(true)
                .body(body)
                .send()
                .await
        };
        let answer = cluster.send(create).await?;
        match answer.read::<IgnoredAny>() {
            Err(failure) if !failure.cause.contains("already exists") => Err(failure),
            _ => Ok(()),
        }
    }
}
