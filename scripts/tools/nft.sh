# shellcheck shell=bash
# To read and to damage a ruleset. The agent itself needs no such program.

provide nft 'have nft' 'from_apt nftables'
