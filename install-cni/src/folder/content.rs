//! What a file holds or should hold, and digests to compare the two.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;
use ring::digest::{Context, SHA256};

use crate::error::{Error, FileContext};

const EXECUTABLE: u32 = 0o755;

pub enum Content {
    Bytes { bytes: Vec<u8>, mode: u32 },
    Executable(PathBuf),
    Link(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub digest: String,
    /// `None` for a link.
    pub mode: Option<u32>,
}

impl Content {
    pub fn secret(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bytes { bytes: bytes.into(), mode: 0o600 }
    }

    /// Writes a new file, through to the disk.
    pub(super) fn create(&self, path: &Path) -> io::Result<()> {
        let open = || OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        let (file, mode) = match self {
            Self::Link(target) => return symlink(target, path),
            Self::Bytes { bytes, mode } => {
                let mut file = open()?;
                file.write_all(bytes)?;
                (file, *mode)
            }
            Self::Executable(source) => {
                let mut file = open()?;
                io::copy(&mut File::open(source)?, &mut file)?;
                (file, EXECUTABLE)
            }
        };
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    }
}

/// Remembers the digests of large files, so that an idle sidecar reads no binary twice.
#[derive(Default)]
pub struct Digests(HashMap<PathBuf, (Stamp, String)>);

/// Device, inode, size and change time.
type Stamp = (u64, u64, u64, i64, i64);

impl Digests {
    /// Smaller files are read each time: two writes within one tick of the clock leave the same stamp.
    const REMEMBER_FROM: u64 = 1 << 16;

    pub fn of_content(&mut self, content: &Content) -> Result<Fingerprint, Error> {
        Ok(match content {
            Content::Link(target) => link(Path::new(target)),
            Content::Bytes { bytes, mode } => {
                Fingerprint { digest: hex(ring::digest::digest(&SHA256, bytes)), mode: Some(*mode) }
            }
            Content::Executable(source) => {
                let digest = fs::metadata(source).and_then(|metadata| self.of_file(source, &metadata));
                Fingerprint { digest: digest.doing("read", source)?, mode: Some(EXECUTABLE) }
            }
        })
    }

    /// A link is never followed: its target is a path on the host, which means nothing here.
    pub fn of_path(&mut self, path: &Path) -> Result<Option<Fingerprint>, Error> {
        let Some(metadata) = fs::symlink_metadata(path).if_present("read", path)? else { return Ok(None) };
        if metadata.is_symlink() {
            return Ok(Some(link(&fs::read_link(path).doing("read", path)?)));
        }
        if !metadata.is_file() {
            return Err(Error::NotOurs(path.to_owned()));
        }
        let digest = self.of_file(path, &metadata).doing("read", path)?;
        Ok(Some(Fingerprint { digest, mode: Some(metadata.mode() & 0o7777) }))
    }

    fn of_file(&mut self, path: &Path, metadata: &Metadata) -> io::Result<String> {
        let stamp = (metadata.dev(), metadata.ino(), metadata.size(), metadata.ctime(), metadata.ctime_nsec());
        if let Some((_, digest)) = self.0.get(path).filter(|(known, _)| *known == stamp) {
            return Ok(digest.clone());
        }
        let (mut file, mut context, mut buffer) = (File::open(path)?, Context::new(&SHA256), [0; 1 << 15]);
        while let length @ 1.. = file.read(&mut buffer)? {
            context.update(&buffer[..length]);
        }
        let digest = hex(context.finish());
        if metadata.size() >= Self::REMEMBER_FROM {
            self.0.insert(path.to_owned(), (stamp, digest.clone()));
        }
        Ok(digest)
    }
}

fn link(target: &Path) -> Fingerprint {
    Fingerprint { digest: format!("link:{}", target.display()), mode: None }
}

fn hex(digest: ring::digest::Digest) -> String {
    format!("sha256:{}", HEXLOWER.encode(digest.as_ref()))
}
