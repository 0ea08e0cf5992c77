-- Tracks the removal of a player whom another region has banned or erased. The override covers every period,
-- and one script cannot open them all, so clear_players.lua removes the player in steps before the override
-- is applied. Every score that those steps delete is older than the override or concurrent with it, so the
-- override would delete it too. The script that applies the override then opens only the periods that the
-- player has entered since the first step.
--
-- The hash `clearing` has, by encoded id, a map from the "REGION:NUMBER" of each such override to its
-- *progress*: {the last cleared period in byte order, the set of periods entered since the first step}.
local shard = require("shard")

local player_removal = { END = "\255" }
local KEY = shard.key_prefix .. "clearing"
local has_entries = redis.call("EXISTS", KEY) == 1

local function read_progresses(encoded_id)
  local packed = has_entries and redis.call("HGET", KEY, encoded_id)
  return packed and cmsgpack.unpack(packed) or {}
end

local function write_progresses(encoded_id, progresses)
  if next(progresses) then
    has_entries = true
    redis.call("HSET", KEY, encoded_id, cmsgpack.pack(progresses))
  else
    redis.call("HDEL", KEY, encoded_id)
  end
end

local function get_id(override)
  return string.format("%s:%d", override[1], override[2])
end

function player_removal.get_progress(encoded_id, override)
  return read_progresses(encoded_id)[get_id(override)]
end

-- Stores `progress`, or deletes it if it is nil.
function player_removal.set_progress(encoded_id, override, progress)
  local progresses = read_progresses(encoded_id)
  progresses[get_id(override)] = progress
  write_progresses(encoded_id, progresses)
end

-- Must be called whenever a write creates a player's record in `period`.
function player_removal.record_entered_period(period, encoded_id)
  local progresses = has_entries and read_progresses(encoded_id)
  if progresses and next(progresses) then
    for _, progress in pairs(progresses) do
      progress[2][period] = true
    end
    write_progresses(encoded_id, progresses)
  end
end

return player_removal
