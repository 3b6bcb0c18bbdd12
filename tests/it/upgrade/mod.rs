//! What a release has stored opens whole in this build.
//!
//! `tests/data/releases` has a recording of each release, for each store. docs/testing.md says how to add one.

mod snapshot;
mod story;

use std::path::Path;

use self::snapshot::Snapshot;
use self::story::Deployment;
use crate::approvals::{Store, delete_indices};
use crate::support::{Cluster, OwnServer, Site};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/releases");

async fn opens(recording: &str, store: Store, port_offset: u16) {
    // A recording brings its own names of topics and groups, so it gets a broker to itself.
    let broker = OwnServer::start("kafka", port_offset).await;

    let snapshot = Snapshot::read(&Path::new(RELEASES).join(recording));
    let deployment = Deployment::new(snapshot.restore(broker.cluster()).await, store).await;
    deployment.goes_on_from(&snapshot.notes).await;
    delete_indices(&deployment.site).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn what_310ccb6_left_in_sqlite_opens_whole() {
    opens("310ccb6/sqlite", Store::Sqlite, 4100).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn what_310ccb6_left_in_a_search_engine_opens_whole() {
    opens("310ccb6/search", Store::Search, 4200).await;
}

/// `EVENTFAN_RECORD` names the folder to keep the recordings in.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs scripts/services"]
async fn this_build_can_be_recorded_and_opens_its_own_recording() {
    let scratch = tempfile::TempDir::new().unwrap();
    let folder = std::env::var_os("EVENTFAN_RECORD").map_or(scratch.path().to_owned(), Into::into);
    for (name, store) in [("sqlite", Store::Sqlite), ("search", Store::Search)] {
        let deployment = Deployment::new(Site::new(Cluster::real(), 1).await, store).await;
        let notes = deployment.leave_work_behind().await;
        Snapshot::take(&deployment.site, notes)
            .await
            .write(&folder.join(name));
        opens(folder.join(name).to_str().unwrap(), store, 4300).await;
    }
}
