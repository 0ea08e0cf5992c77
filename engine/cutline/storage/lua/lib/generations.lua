-- A *generation* is the data that describes the players outside the exact tier: a log, a summary, a neighbour
-- sample and the module sketches. A rebuild creates a second generation under "next:", which then replaces
-- the live one.
local shard = require("shard")
local periods = require("period")

local generations = { KEY_NAMES = { "log", "summary", "sample", "hints", "tails", "ties" } }
-- Any write may delete these keys, and so declares them. A generation's first compaction resets the others.
local COUNTING_KEY_NAMES = { "log", "summary", "sample" }
local FORMAT_1_KEY_NAMES = { "bands", "added", "retired", "tied", "untied" }

local function unlink_keys(prefix, names)
  for _, name in ipairs(names) do
    redis.call("UNLINK", prefix .. name)
  end
end

-- Returns the state of a new generation. The stride of an untracked board is so large that it samples nobody.
function generations.create_generation()
  return {
    stride = shard.rules.track and 1 or 2 ^ 31,
    sample_size = 0,
    band_count = 0,
    max_bounds_width = 0,
    retired_count = 0,
  }
end

-- The live generation's log position is in the header. The next generation stores its own, and a player
-- count.
function generations.create_next_generation()
  local generation = generations.create_generation()
  generation.log_bytes, generation.log_checksum, generation.player_count = 0, periods.EMPTY_LOG_CHECKSUM, 0
  return generation
end

function generations.delete_keys(prefix)
  unlink_keys(prefix, generations.KEY_NAMES)
end

function generations.delete_format_1_keys(period)
  if period.state.needs_migration then
    unlink_keys(period.key_prefix, FORMAT_1_KEY_NAMES)
    unlink_keys(period.key_prefix .. "next:", FORMAT_1_KEY_NAMES)
    redis.call("UNLINK", period.key_prefix .. "next:sample")
    period.state.needs_migration, period.state.format_1_compaction = nil, nil
  end
end

function generations.drop_generations(period)
  local state = period.state
  unlink_keys(period.key_prefix, COUNTING_KEY_NAMES)
  if state.next then
    unlink_keys(period.key_prefix .. "next:", COUNTING_KEY_NAMES)
  end
  state.live, state.next, state.rebuild_cursor, state.refill_cursor = nil, nil, nil, nil
  state.log_bytes, state.log_checksum, period.log_entries, period.next_log_entries =
    0, periods.EMPTY_LOG_CHECKSUM, false, nil
end

return generations
