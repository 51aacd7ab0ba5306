//! Which source file uses which. A name that a `mod.rs` passes on counts as a use of the file that
//! defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

/// A path from the root of the crate, such as `["gate", "queue"]`.
type Segments = Vec<String>;

/// For each file, as a path under `src/`, the other files that it uses.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    file: String,
    /// The names that it defines.
    items: BTreeSet<String>,
    /// The names that it imports and passes on.
    exports: BTreeSet<String>,
    /// Each name that it imports with its path, and each glob under the name `*`.
    imports: Vec<(String, Segments)>,
    /// Every path in it, with the module from which that path starts.
    paths: Vec<(Segments, Segments)>,
}

struct Reader {
    module: Module,
    /// Longer than the module's own path inside an inline module.
    scope: Segments,
    depth: usize,
}

impl Reader {
    fn read_use(&mut self, tree: &UseTree, mut prefix: Segments) {
        let (name, last) = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.read_use(&path.tree, prefix);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(tree, prefix.clone()));
            }
            UseTree::Name(name) if name.ident == "self" => (prefix.last().unwrap().clone(), None),
            UseTree::Name(name) => (name.ident.to_string(), Some(&name.ident)),
            UseTree::Rename(name) => (name.rename.to_string(), Some(&name.ident)),
            UseTree::Glob(_) => ("*".into(), None),
        };
        prefix.extend(last.map(ToString::to_string));
        if self.scope.len() == self.depth {
            self.module.imports.push((name, prefix.clone()));
        }
        self.module.paths.push((self.scope.clone(), prefix));
    }
}

impl Visit<'_> for Reader {
    fn visit_item_use(&mut self, item: &ItemUse) {
        let known = self.module.imports.len();
        self.read_use(&item.tree, Vec::new());
        if !matches!(item.vis, syn::Visibility::Inherited) {
            let added = self.module.imports[known..].iter();
            self.module.exports.extend(added.map(|(name, _)| name.clone()));
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.scope.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.scope.pop();
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.module.paths.push((self.scope.clone(), segments.collect()));
        }
        visit::visit_path(self, path);
    }
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// The module that defines what `path` names in `scope`. `None` if it is not in this crate.
    fn resolve(&self, scope: &[String], path: &[String]) -> Option<Segments> {
        let Some((name, rest)) = path.split_first() else { return Some(scope.to_vec()) };
        let child = [scope, std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => return self.resolve(&[], rest),
            "self" => return self.resolve(scope, rest),
            "super" => return self.resolve(scope.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => return self.resolve(&child, rest),
            _ => {}
        }
        let module = self.0.get(scope)?;
        if module.items.contains(name) {
            return Some(scope.to_vec());
        }
        module.imports.iter().find_map(|(imported, from)| {
            // A path that begins with the name that is sought comes from another crate.
            let from = Some(from).filter(|from| from[0] != *name)?;
            match imported.as_str() {
                "*" => {
                    let source = self.0.get(&[scope, from].concat())?;
                    let has_it = source.items.contains(name) || source.exports.contains(name);
                    has_it.then(|| self.resolve(scope, &[from, path].concat()))?
                }
                _ if imported == name => self.resolve(scope, &[from, rest].concat()),
                _ => None,
            }
        })
    }
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

pub fn graph(root: &Path) -> Graph {
    let mut modules = BTreeMap::new();
    for path in sources(root) {
        let file = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
        let steps = file.trim_end_matches(".rs").split('/');
        let scope: Segments =
            steps.filter(|step| !["mod", "lib"].contains(step)).map(Into::into).collect();
        let syntax = syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap();
        let items = syntax.items.iter().filter_map(defined_name).collect();
        let module = Module { file, items, ..Module::default() };
        let mut reader = Reader { module, depth: scope.len(), scope: scope.clone() };
        reader.visit_file(&syntax);
        modules.insert(scope, reader.module);
    }
    let all = Crate(modules);
    let used_by = |module: &Module| {
        let found = module.paths.iter().filter_map(|(scope, path)| all.resolve(scope, path));
        let files = found.filter_map(|scope| Some(all.0.get(&scope)?.file.clone()));
        files.filter(|file| *file != module.file).collect()
    };
    all.0.values().map(|module| (module.file.clone(), used_by(module))).collect()
}
