//! The records of a node's attachments, which the plugin and the agent share.
