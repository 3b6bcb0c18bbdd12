//! Imports run one way: between the files of each crate, and from the engine to the libraries that it may know.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use serde_json::Value;
use syn::{Item, UseTree};

/// Such as `["kafka", "reader"]`. The crate's root is empty.
type ModulePath = Vec<String>;
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

#[test]
fn no_two_modules_import_each_other() {
    let packages = packages();
    assert!(packages.len() > 10);
    let mut cycles = Vec::new();
    for package in packages {
        let source = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
        let imports = imports_in(&files_in(&source, &[]));
        cycles.extend(
            cycles_in(&imports)
                .iter()
                .map(|import| format!("{}: {import}", package["name"])),
        );
    }
    assert!(
        cycles.is_empty(),
        "{}",
        cycles.join(
            "
"
        )
    );
}

#[test]
fn the_check_sees_a_cycle_however_it_is_written() {
    let cycles = |files: &[(&str, &str)]| {
        let path = |name: &str| name.split_terminator('/').map(String::from).collect();
        cycles_in(&imports_in(
            &files
                .iter()
                .map(|(name, text)| (path(name), text.to_string()))
                .collect(),
        ))
    };
    assert_eq!(
        cycles(&[
            ("a", "use crate::{b::B};"),
            ("b", "fn f() { m!(crate::a::A) }")
        ])
        .len(),
        2
    );
    assert_eq!(
        cycles(&[("a", "mod b; pub use b::B;"), ("a/b", "use super::A;")]).len(),
        2
    );
    assert_eq!(
        cycles(&[
            ("a", "pub use self::b::B;"),
            ("a/b", "use crate::c::C;"),
            ("c", "use crate::a::B;")
        ])
        .len(),
        3
    );
    assert_eq!(
        cycles(&[
            ("a", "mod b;"),
            (
                "a/b",
                "use super::A;\n#[cfg(test)]\nmod tests { use super::*; }"
            )
        ])
        .len(),
        0
    );
}

#[test]
fn the_engine_knows_neither_kafka_nor_http_nor_any_sink() {
    let packages = packages();
    let mut unvisited = vec!["eventfan-engine".to_owned()];
    let mut used = BTreeSet::new();
    while let Some(name) = unvisited.pop() {
        let Some(package) = packages.iter().find(|package| package["name"] == name) else {
            continue;
        };
        let dependencies = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|one| one["kind"].is_null());
        let names = dependencies.map(|one| one["name"].as_str().unwrap().to_owned());
        unvisited.extend(names.filter(|name| used.insert(name.clone())));
    }
    let own: Vec<_> = used
        .iter()
        .filter(|name| name.starts_with("eventfan"))
        .collect();
    assert_eq!(own, ["eventfan-core", "eventfan-decode", "eventfan-json"]);
    assert!(
        ["rdkafka", "axum", "hyper", "reqwest"]
            .iter()
            .all(|library| !used.contains(*library)),
        "{used:?}"
    );
}

fn packages() -> Vec<Value> {
    let arguments = [
        "metadata",
        "--no-deps",
        "--offline",
        "--format-version",
        "1",
    ];
    let output = std::process::Command::new(env!("CARGO"))
        .args(arguments)
        .output()
        .unwrap();
    let mut metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

/// The text of each module's file.
fn files_in(folder: &Path, module: &[String]) -> BTreeMap<ModulePath, String> {
    let mut files = BTreeMap::new();
    let paths: Vec<PathBuf> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let below = [module, &[name.to_owned()]].concat();
        let is_root =
            name == "mod" || name == "lib" || (name == "main" && !folder.join("lib.rs").exists());
        if path.is_dir() {
            files.append(&mut files_in(&path, &below));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(
                if is_root { module.to_vec() } else { below },
                fs::read_to_string(&path).unwrap(),
            );
        }
    }
    files
}

/// A re-export counts, so a cycle through a folder's `mod.rs` shows too. Declaring a module does not.
fn imports_in(files: &BTreeMap<ModulePath, String>) -> Imports {
    let mut imports = Imports::new();
    for (module, text) in files {
        let mut paths = Vec::new();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for item in syn::parse_file(code).unwrap().items {
            if let Item::Use(import) = item {
                flatten(&import.tree, Vec::new(), &mut paths);
            }
        }
        paths_in_code(code.parse().unwrap(), &mut paths);
        let targets = paths.iter().filter_map(|path| resolve(module, path, files));
        imports.insert(
            module.clone(),
            targets.filter(|target| target != module).collect(),
        );
    }
    imports
}

fn flatten(tree: &UseTree, mut prefix: Vec<String>, paths: &mut Vec<Vec<String>>) {
    match tree {
        UseTree::Path(path) => {
            prefix.push(path.ident.to_string());
            flatten(&path.tree, prefix, paths);
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            prefix.push(ident.to_string());
            paths.push(prefix);
        }
        UseTree::Glob(_) => paths.push(prefix),
        UseTree::Group(group) => group
            .items
            .iter()
            .for_each(|item| flatten(item, prefix.clone(), paths)),
    }
}

/// Every `a::b::c` that does not go on into braces, in macros too.
fn paths_in_code(tokens: TokenStream, paths: &mut Vec<Vec<String>>) {
    let mut path = Vec::new();
    let mut colons = 0;
    for token in tokens
        .into_iter()
        .chain(";".parse::<TokenStream>().unwrap())
    {
        match &token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(name) if colons == 2 => path.push(name.to_string()),
            // A `use` with braces, which has been flattened.
            TokenTree::Group(_) if colons == 2 => path.clear(),
            _ => {
                paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
                match token {
                    TokenTree::Ident(name) => path.push(name.to_string()),
                    TokenTree::Group(group) => paths_in_code(group.stream(), paths),
                    _ => {}
                }
            }
        }
        colons = 0;
    }
}

/// The file that a path leads into, if it is one of this crate's.
fn resolve(
    from: &ModulePath,
    path: &[String],
    files: &BTreeMap<ModulePath, String>,
) -> Option<ModulePath> {
    let mut module = from.clone();
    for word in path {
        match word.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()?),
            "self" => {}
            _ => {
                module.push(word.clone());
                if !files.contains_key(&module) {
                    module.pop();
                    break;
                }
            }
        }
    }
    Some(module)
}

/// Each import that lies on a cycle.
fn cycles_in(imports: &Imports) -> Vec<String> {
    let reaches = |start: &ModulePath, goal: &ModulePath| {
        let mut seen = BTreeSet::new();
        let mut unvisited = vec![start];
        while let Some(module) = unvisited.pop() {
            unvisited.extend(
                imports
                    .get(module)
                    .into_iter()
                    .flatten()
                    .filter(|next| seen.insert(*next)),
            );
        }
        seen.contains(goal)
    };
    let mut cycles = Vec::new();
    for (module, targets) in imports {
        for target in targets.iter().filter(|target| reaches(target, module)) {
            cycles.push(format!(
                "crate::{} -> crate::{}",
                module.join("::"),
                target.join("::")
            ));
        }
    }
    cycles
}
