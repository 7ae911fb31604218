//! The rules of `docs/architecture.md` that the compiler does not check.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use regex::Regex;

/// The modules whose children may import only those declared before them, each with its file.
const LAYERED_MODULES: [(&[&str], &str); 3] =
    [(&[], "lib.rs"), (&["scaling"], "scaling/mod.rs"), (&["controller"], "controller/mod.rs")];
const CORE_MODULES: [&str; 7] =
    ["format", "input", "scaling", "memory", "rescale", "settings", "simulate"];

struct SourceFile {
    module: Vec<String>,
    /// Without comments and unit tests.
    code: String,
}

fn get_source_directory() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

fn read_sources(directory: &Path, parent: &[String]) -> Vec<SourceFile> {
    let mut files = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["tests", "fuzz"].contains(&name.as_str()) {
            continue;
        }
        let own_name = (!["mod", "lib"].contains(&name.as_str())).then_some(name);
        let module: Vec<_> = parent.iter().cloned().chain(own_name).collect();
        if path.is_dir() {
            files.extend(read_sources(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect::<Vec<_>>()
                .join("\n");
            files.push(SourceFile { module, code });
        }
    }
    files
}

/// The paths in a use tree such as `a::{b, c::{d, e}}`, or the one path that `text` starts with.
fn expand_paths(text: &str) -> Vec<Vec<String>> {
    let (mut paths, mut current, mut group_starts) = (Vec::new(), Vec::new(), Vec::new());
    let mut rest = text;
    loop {
        let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        current.extend((length > 0).then(|| rest[..length].to_owned()));
        rest = &rest[length..];
        if let Some(after) = rest.strip_prefix("::") {
            rest = after;
            continue;
        }
        let next = rest.chars().next();
        if next == Some('{') && length == 0 {
            group_starts.push(current.len());
        } else {
            paths.extend((length > 0).then(|| current.clone()));
            let Some(&start) = group_starts.last() else { return paths };
            current.truncate(start);
            if next == Some('}') && group_starts.pop().is_some() && group_starts.is_empty() {
                return paths;
            }
        }
        rest = rest[1..].trim_start();
    }
}

/// Every path that starts with `crate` or `super`, from the crate's root.
fn list_imports(file: &SourceFile) -> Vec<Vec<String>> {
    let root = Regex::new(r"\b(crate::|(super::)+)").unwrap();
    let imports = root.find_iter(&file.code).flat_map(|found| {
        let depth = match found.as_str().matches("super").count() {
            0 => 0,
            levels => file.module.len() - levels,
        };
        let paths = expand_paths(&file.code[found.end()..]).into_iter();
        paths.map(move |path| [&file.module[..depth], &path].concat())
    });
    imports.collect()
}

#[test]
fn a_use_tree_expands_to_its_paths() {
    let paths = expand_paths("a::{b,\n c::{d, e}, f,};").into_iter().map(|path| path.join("::"));
    assert_eq!(paths.collect::<Vec<_>>(), ["a::b", "a::c::d", "a::c::e", "a::f"]);
}

#[test]
fn a_module_imports_only_those_above_it() {
    let (files, declaration) =
        (read_sources(get_source_directory(), &[]), Regex::new(r"(?m)\bmod (\w+);").unwrap());
    let mut violations = Vec::new();
    for (parent, path) in LAYERED_MODULES {
        let text = fs::read_to_string(get_source_directory().join(path)).unwrap();
        let order: Vec<_> =
            declaration.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        let is_inside =
            |path: &[String]| path.len() > parent.len() && path[..parent.len()] == *parent;
        let find_rank = |path: &[String]| order.iter().position(|name| *name == path[parent.len()]);
        let mut import_count = 0;
        for file in files.iter().filter(|file| is_inside(&file.module)) {
            for import in list_imports(file).into_iter().filter(|import| is_inside(import)) {
                import_count += 1;
                // A re-export of the parent's has no rank, and could hide a cycle.
                if find_rank(&import).is_none_or(|rank| Some(rank) > find_rank(&file.module)) {
                    violations.push(format!(
                        "{} imports {}",
                        file.module.join("::"),
                        import.join("::")
                    ));
                }
            }
        }
        assert!(import_count > order.len(), "found only {import_count} imports under {path}");
    }
    assert_eq!(violations, [""; 0]);
}

/// The modules whose code has a match of `pattern`.
fn find_modules(pattern: &str) -> Vec<Vec<String>> {
    let (pattern, files) =
        (Regex::new(pattern).unwrap(), read_sources(get_source_directory(), &[]));
    files.into_iter().filter(|file| pattern.is_match(&file.code)).map(|file| file.module).collect()
}

#[test]
fn the_core_reads_no_clock() {
    let mut readers = find_modules(r"\b(Instant|Timestamp|Zoned|SystemTime)::now\b");
    assert!(!readers.is_empty());
    readers.retain(|module| CORE_MODULES.contains(&module[0].as_str()));
    assert!(readers.is_empty(), "{readers:?}");
}

#[test]
fn no_two_types_share_a_name() {
    let definition =
        Regex::new(r"(?m)^(?:\s*(?:pub\S* )?(?:struct|enum|trait)|(?:pub\S* )?type) (\w+)")
            .unwrap();
    let mut modules_by_name = BTreeMap::<_, Vec<_>>::new();
    for file in read_sources(get_source_directory(), &[]) {
        for found in definition.captures_iter(&file.code) {
            modules_by_name.entry(found[1].to_owned()).or_default().push(file.module.join("::"));
        }
    }
    assert!(modules_by_name.contains_key("RescaleMachine"));
    modules_by_name.retain(|_, modules| modules.len() > 1);
    assert!(modules_by_name.is_empty(), "{modules_by_name:#?}");
}
