//! The node's files, which a container sees under some folder.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;
const LARGEST_FILE: u64 = 1 << 20;

pub struct Files {
    root: PathBuf,
}

impl Files {
    pub fn under(root: &Path) -> Result<Self> {
        let not_a_folder = || Error::Input(format!("{root:?} is not a folder; mount the node's root there"));
        root.is_dir().then(|| Self { root: root.to_owned() }).ok_or_else(not_a_folder)
    }

    /// Where this process finds a path of the node's. An absolute link leads to the node's root, not to ours.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let (mut ahead, mut walked, mut links) = (steps(path), PathBuf::new(), 0);
        while let Some(step) = ahead.pop() {
            if step == ".." {
                walked.pop();
                continue;
            }
            match fs::read_link(self.root.join(&walked).join(&step)) {
                Ok(target) if links < MOST_LINKS => {
                    links += 1;
                    if target.is_absolute() {
                        walked.clear();
                    }
                    ahead.extend(steps(&target));
                }
                _ => walked.push(step),
            }
        }
        self.root.join(walked)
    }

    pub fn text(&self, path: &Path) -> io::Result<String> {
        let path = self.locate(path);
        // Opening a pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() || metadata.len() > LARGEST_FILE {
            return Err(io::Error::other("it is no plain file of at most 1 MiB"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The first of these files that holds more than blanks.
    pub fn first_text<'a>(&self, paths: &'a [PathBuf]) -> Option<(&'a Path, String)> {
        let trimmed = |path: &Path| Some(self.text(path).ok()?.trim_start_matches('\u{feff}').trim().to_owned());
        paths.iter().find_map(|path| Some((path.as_path(), trimmed(path).filter(|text| !text.is_empty())?)))
    }

    /// In byte order. A folder that is missing is empty.
    pub fn names_in(&self, folder: &Path) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.locate(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names: Vec<_> = entries.flatten().map(|it| it.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        Ok(names)
    }
}

/// Last first.
fn steps(path: &Path) -> Vec<OsString> {
    let moves = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    moves.rev().map(|part| part.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_the_node_would_follow_them() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("opt")).unwrap();
        for (link, target) in [("opt/cni", "/data/cni"), ("opt/up", "../../../etc"), ("loop", "loop")] {
            symlink(target, root.path().join(link)).unwrap();
        }
        let files = Files::under(root.path()).unwrap();
        for (path, expected) in [("/opt/cni/bin", "data/cni/bin"), ("/opt/up/x", "etc/x"), ("/loop", "loop")] {
            assert_eq!(files.locate(Path::new(path)), root.path().join(expected));
        }
    }
}
