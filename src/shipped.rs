//! The files that are compiled in, so that `init` and `dev` work anywhere.

use include_dir::{Dir, include_dir};

pub static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
pub const APIMAN_CONFIG: &str = include_str!("../config/apiman.toml");
pub const APIMAN_STORY: &str = include_str!("../config/apiman.jsonl");
