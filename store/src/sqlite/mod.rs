//! The store in one SQLite file.

mod append;
mod documents;
mod history;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use eventfan_core::Failure;
use eventfan_core::store::Store;
use parking_lot::Mutex;
use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::Semaphore;

/// The file's `user_version`.
const FORMAT: i32 = 1;
const READERS: usize = 4;
/// How long to wait for another process that is writing.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Sqlite {
    writer: Arc<Pool>,
    readers: Arc<Pool>,
}

impl Sqlite {
    pub fn at(path: PathBuf) -> Self {
        let file = Arc::new(File {
            path,
            identity: OnceLock::new(),
        });
        Self {
            writer: Pool::new(file.clone(), 1),
            readers: Pool::new(file, READERS),
        }
    }

    /// Such a database belongs to one connection.
    pub fn in_memory() -> Self {
        let writer = Pool::new(
            Arc::new(File {
                path: ":memory:".into(),
                identity: OnceLock::new(),
            }),
            1,
        );
        Self {
            readers: writer.clone(),
            writer,
        }
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn check(&self) -> Result<String, Failure> {
        self.writer
            .run(|db| {
                db.transaction_with_behavior(TransactionBehavior::Immediate)?
                    .commit()
            })
            .await?;
        Ok(format!(
            "SQLite {} at {}",
            rusqlite::version(),
            self.writer.file.path.display()
        ))
    }

    async fn private_id(&self) -> Result<Option<String>, Failure> {
        const MARK: &str = "
            INSERT INTO documents VALUES ('file', 'id', '', '', 0, NULL, 0, hex(randomblob(8)))
            ON CONFLICT DO UPDATE SET body = body RETURNING body";
        let marking = self
            .writer
            .run(|db| db.query_row(MARK, [], |row| row.get(0)));
        let mark: String = marking.await?;
        // A copy of the file has the same mark.
        let (_, inode) = self
            .writer
            .file
            .identity
            .get()
            .copied()
            .flatten()
            .unwrap_or_default();
        Ok(Some(format!("{mark}-{inode}")))
    }
}

struct File {
    path: PathBuf,
    /// Its device and inode when it was first opened. A database in memory has none.
    identity: OnceLock<Option<(u64, u64)>>,
}

impl File {
    /// SQLite goes on writing to a file that was deleted, and all of that is gone when the process ends.
    fn check_is_in_place(&self) -> anyhow::Result<()> {
        let found = std::fs::metadata(&self.path)
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()));
        anyhow::ensure!(
            *self.identity.get_or_init(|| found) == found,
            "the file was deleted or replaced while in use; restore it, or restart to begin an empty one"
        );
        Ok(())
    }
}

/// Connections that are opened when needed, and used off the runtime's threads.
struct Pool {
    file: Arc<File>,
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    fn new(file: Arc<File>, size: usize) -> Arc<Self> {
        Arc::new(Self {
            file,
            turns: Arc::new(Semaphore::new(size)),
            idle: Mutex::default(),
        })
    }

    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = self
            .turns
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        let pool = self.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            // Connecting would make a new file in place of one that is gone.
            if pool.file.identity.get().is_some() {
                pool.file.check_is_in_place()?;
            }
            let idle = pool.idle.lock().pop();
            let mut db = idle.map_or_else(|| connect(&pool.file.path), Ok)?;
            let result = work(&mut db);
            pool.idle.lock().push(db);
            pool.file.check_is_in_place()?;
            anyhow::Ok(result?)
        });
        let outcome = outcome.await.unwrap_or_else(|panic| Err(panic.into()));
        outcome.map_err(|error| Failure::unavailable(error).context(self.file.path.display()))
    }
}

fn connect(path: &Path) -> anyhow::Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(PATIENCE)?;
    // Kafka's offset moves on once a write returns, so each must survive a power cut.
    db.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA cache_size = -16000",
    )?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => create(&mut db)?,
        FORMAT => {}
        other => {
            anyhow::bail!("the file has format {other}, and this eventfan reads format {FORMAT}")
        }
    }
    Ok(db)
}

fn create(db: &mut Connection) -> rusqlite::Result<()> {
    // SQLite does not wait for its turn when two connections switch to WAL at once.
    let start = std::time::Instant::now();
    while let Err(error) = db.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || start.elapsed() > PATIENCE
        {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()
}

/// A `WHERE` clause, with the values of its placeholders.
#[derive(Default)]
struct Conditions {
    clauses: Vec<String>,
    values: Vec<Value>,
}

impl Conditions {
    fn add<V: Into<Value>>(
        &mut self,
        clause: impl Into<String>,
        values: impl IntoIterator<Item = V>,
    ) {
        self.clauses.push(clause.into());
        self.values.extend(values.into_iter().map(Into::into));
    }

    fn add_one_of<V: Into<Value> + Clone>(&mut self, column: &str, values: &[V]) {
        self.add(
            format!("{column} IN ({})", vec!["?"; values.len()].join(",")),
            values.iter().cloned(),
        );
    }

    fn sql(&self) -> String {
        if self.clauses.is_empty() {
            "1".into()
        } else {
            self.clauses.join(" AND ")
        }
    }

    fn params(&self) -> impl rusqlite::Params {
        rusqlite::params_from_iter(&self.values)
    }
}
