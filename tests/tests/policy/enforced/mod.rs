//! The agent's enforcement, case by case, with real packets.

mod addresses;
mod connections;
mod lag;
mod lifecycle;
mod meaning;
mod reporting;
mod scene;
mod starting;
mod translation;
