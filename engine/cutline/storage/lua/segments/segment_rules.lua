-- Decodes the segment settings of a board. A board without segments has zero dimensions.
local shard = require("shard")

local segment_rules = { dimensions = 0 }

if shard.packed_segment_rules then
  local dimensions, exact, has_assignments, has_unlisted_players, names =
    cmsgpack.unpack(shard.packed_segment_rules)
  -- `has_assignments` is true if the board has an assignments period (see segment_assignments.lua), and
  -- `has_unlisted_players` if players may be missing from it. `names` maps each dimension's name to its
  -- number.
  segment_rules = {
    dimensions = dimensions,
    exact = exact,
    has_assignments = has_assignments,
    has_unlisted_players = has_unlisted_players,
    names = names,
  }
end

return segment_rules
