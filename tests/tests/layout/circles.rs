//! Finds the imports that are part of a circle.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

type Imports = BTreeSet<(PathBuf, PathBuf)>;

/// Each as "importer -> imported".
pub(crate) fn find(imports: &Imports) -> Vec<String> {
    let in_circle = imports
        .iter()
        .filter(|(from, to)| leads_to(imports, to, from));
    in_circle
        .map(|(from, to)| format!("{} -> {}", from.display(), to.display()))
        .collect()
}

fn leads_to(imports: &Imports, start: &Path, goal: &Path) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(file) = open.pop() {
        if seen.insert(file) {
            let its_imports = imports.iter().filter(|(from, _)| from == file);
            open.extend(its_imports.map(|(_, to)| to.as_path()));
        }
    }
    seen.contains(goal)
}
