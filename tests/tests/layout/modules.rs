//! Reads a crate's modules, and traces each path in them to the file that defines it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use syn::{Item, ItemMod, ItemUse, UseTree, visit::Visit};

/// A path's segments. As a module's name, they start at the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each name that `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    paths: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

/// Each pair of a file and another whose items it names. A re-export counts as a use.
pub(crate) fn imports(root: &Path) -> Result<BTreeSet<(PathBuf, PathBuf)>> {
    let mut modules = Crate::default();
    modules.read(Vec::new(), root, root.parent().context("no folder")?)?;
    let mut imports = BTreeSet::new();
    for (name, module) in &modules.0 {
        let files = module
            .paths
            .iter()
            .filter_map(|path| modules.definer(name, path));
        let others = files.filter(|file| **file != module.file);
        imports.extend(others.map(|file| (module.file.clone(), file.clone())));
    }
    Ok(imports)
}

impl Crate {
    fn read(&mut self, name: Segments, file: &Path, folder: &Path) -> Result<()> {
        let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
        self.add(name, file, folder, &syn::parse_file(&text)?.items)
    }

    fn add(&mut self, name: Segments, file: &Path, folder: &Path, items: &[Item]) -> Result<()> {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            module.visit_item(item);
            let Item::Mod(child) = item else { continue };
            let ident = child.ident.to_string();
            let (folder, name) = (folder.join(&ident), [&name[..], &[ident]].concat());
            match &child.content {
                // It lives in another crate's folder, and is checked there.
                None if child.attrs.iter().any(|attr| attr.path().is_ident("path")) => {}
                Some((_, items)) => self.add(name, file, &folder, items)?,
                None if folder.join("mod.rs").exists() => {
                    self.read(name, &folder.join("mod.rs"), &folder)?
                }
                None => self.read(name, &folder.with_extension("rs"), &folder)?,
            }
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// `None` for another crate's item, and for a module itself.
    fn definer(&self, start: &Segments, path: &[String]) -> Option<&PathBuf> {
        let mut at = start.clone();
        for (index, segment) in path.iter().enumerate() {
            let (module, child) = (&self.0[&at], [&at[..], &path[index..=index]].concat());
            match (segment.as_str(), module.aliases.get(segment)) {
                ("crate", _) => at.clear(),
                ("self", _) => {}
                ("super", _) => drop(at.pop()),
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(target)) if target[0] != *segment => {
                    return self.definer(&at, &[target, &path[index + 1..]].concat());
                }
                (_, alias) => return (index > 0 && alias.is_none()).then_some(&module.file),
            }
        }
        None
    }
}

impl Module {
    fn note_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |last: String| [prefix, &[last]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.note_use(&with(path.ident.to_string()), &path.tree),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.note_use(prefix, tree));
            }
            UseTree::Glob(_) => return self.paths.push(with("*".into())),
            UseTree::Name(name) if name.ident == "self" => {
                (prefix[prefix.len() - 1].clone(), prefix.to_vec())
            }
            UseTree::Name(name) => (name.ident.to_string(), with(name.ident.to_string())),
            UseTree::Rename(name) => (name.rename.to_string(), with(name.ident.to_string())),
        };
        self.paths.push(path.clone());
        self.aliases.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.note_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string());
        self.paths.push(segments.collect());
        syn::visit::visit_path(self, path);
    }
}
