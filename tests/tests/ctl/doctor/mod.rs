//! `doctor`. Each fault is really caused, on nodes that the installer and the agent have set up, and then mended.

mod credentials;
mod install;
mod network;
mod pools;
mod scene;
