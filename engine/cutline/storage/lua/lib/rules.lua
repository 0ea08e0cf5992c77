-- Unpacks the rules that few calls need. `_pack_rare_rules` in storage/definition.py lists them.
local shard = require("shard")

local rules = cmsgpack.unpack(shard.rules.packed_rare_rules)

return rules
