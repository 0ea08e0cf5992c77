-- An *override* is a change that does not commute with others as a submit does: a correction, a removal, a
-- change of segments, a ban, an erasure, a close or a reopen. Every region appends each override to its own
-- outbox when it first applies it, so a receiver can tell whether the source of any write had applied it. An
-- override about a player is *pending*, in the hash `unsettled`, until every other region has acknowledged
-- it.
--
-- An override is a list of:
--   REGION, NUMBER   the region that created it, and its sequence number there
--   VERSION_VECTOR   by region, the number of overrides that its creator had applied
--   KIND, ENCODED_ID, PERIOD, TIME
--   VALUE            a record, or a `close_sequence`. For a removal it is the removed record, of which only
--                    the segment values are used.
--   EXEMPT_PERIODS   the set of periods that a ban does not affect, which also contains "" for a database
--                    ban. For an erasure it is the scope: see regions/moderation.py.
--   CANCELLED        whether a ban or an erasure has cancelled VALUE
--   POSITIONS        by region, the outbox position that its creator had reached. The override replaces the
--                    submits up to there. Without POSITIONS, it replaces every submit whose region had not
--                    applied it.
local shard = require("shard")
local common = require("common")
local outbox = require("outbox")

local overrides = { KEY = shard.key_prefix .. "unsettled" }
local REGION, NUMBER, VERSION_VECTOR, KIND, ENCODED_ID, PERIOD, TIME, VALUE, EXEMPT_PERIODS =
  1, 2, 3, 4, 5, 6, 7, 8, 9
local CANCELLED, POSITIONS = 10, 11
local STRONG = { ban = true, erase = true }
local stored = redis.call("HGET", outbox.KEY, "heard")
local version_vector, pending_by_player = stored and cmsgpack.unpack(stored) or {}, {}
local has_pending = redis.call("EXISTS", overrides.KEY) == 1

-- Returns the list of a player's pending overrides, or false.
function overrides.get_pending(encoded_id)
  if has_pending and pending_by_player[encoded_id] == nil then
    local packed = redis.call("HGET", overrides.KEY, encoded_id)
    pending_by_player[encoded_id] = packed and cmsgpack.unpack(packed)
  end
  return pending_by_player[encoded_id] or false
end

-- Returns whether the version vector `vector` includes `override`.
function overrides.is_in_version_vector(override, vector)
  return (vector[override[REGION]] or 0) >= override[NUMBER]
end

function overrides.is_applied(override)
  return overrides.is_in_version_vector(override, version_vector)
end

local function happens_after(later, earlier)
  if later[REGION] == earlier[REGION] then
    return later[NUMBER] > earlier[NUMBER]
  end
  return overrides.is_in_version_vector(earlier, later[VERSION_VECTOR])
end

-- Returns whether `override` affects `aspect`: the player's "score" or segment "values" in `period`, or
-- "ban".
function overrides.covers_aspect(override, period, aspect)
  local kind = override[KIND]
  if aspect == "ban" then
    return kind == "ban" or kind == "unban"
  elseif kind == "ban" then
    return aspect == "score" and period ~= common.ASSIGNMENTS_PERIOD and not override[EXEMPT_PERIODS][period]
  elseif kind == "erase" then
    return aspect == "score"
  elseif override[PERIOD] ~= period then
    return false
  elseif kind == "remove" then
    return aspect == "score" or override[VALUE] ~= false
  end
  return kind == "set" or (kind == "values" and aspect == "values")
end

local function has_priority(first, other)
  if STRONG[first[KIND]] ~= STRONG[other[KIND]] then
    return STRONG[first[KIND]]
  elseif first[TIME] ~= other[TIME] then
    return first[TIME] > other[TIME]
  end
  return require("order").is_bytes_less(other[REGION], first[REGION])
end

-- Returns the override in `pending` that determines `aspect` of `period`, or false.
function overrides.find_winner(pending, period, aspect)
  local winner = false
  for _, override in ipairs(pending) do
    local is_latest = overrides.covers_aspect(override, period, aspect)
    for _, other in ipairs(is_latest and pending or {}) do
      is_latest = is_latest
        and not (happens_after(other, override) and overrides.covers_aspect(other, period, aspect))
    end
    if is_latest then
      winner = winner and has_priority(winner, override) and winner or override
    end
  end
  return winner
end

local function cancel_if_concurrent(strong, other)
  if STRONG[strong[KIND]] and other[VALUE] and not happens_after(other, strong) then
    other[CANCELLED] = other[CANCELLED] or overrides.covers_aspect(strong, other[PERIOD], "score")
  end
end

-- Returns whether `override` makes `older` redundant, which keeps a player's list short. If so, it inherits
-- the positions of `older`, whose region may have seen submits that its own had not.
local function try_absorb(override, older)
  local can_absorb = older[KIND] == override[KIND]
    and older[PERIOD] == override[PERIOD]
    and happens_after(override, older)
  can_absorb = can_absorb
    and (override[VALUE] or not older[VALUE])
    and (older[POSITIONS] or not override[POSITIONS])
  -- Another region's record may lack segment values that `older` has.
  can_absorb = can_absorb
    and not (shard.packed_segment_rules and older[VALUE] and older[REGION] ~= override[REGION])
  for period in pairs(can_absorb and override[KIND] == "ban" and override[EXEMPT_PERIODS] or {}) do
    can_absorb = can_absorb and older[EXEMPT_PERIODS][period]
  end
  for region, position in pairs(can_absorb and override[POSITIONS] and older[POSITIONS] or {}) do
    override[POSITIONS][region] = math.max(override[POSITIONS][region] or 0, position)
  end
  return can_absorb
end

-- Adds `override` to the version vector, the outbox and the pending list. Returns false if it was already
-- applied.
function overrides.accept_override(override)
  if overrides.is_applied(override) then
    return false
  end
  local encoded_id = override[ENCODED_ID]
  version_vector[override[REGION]], outbox.overrides = override[NUMBER], outbox.overrides or {}
  table.insert(outbox.overrides, override)
  if encoded_id then
    local pending = { override }
    for _, older in ipairs(overrides.get_pending(encoded_id) or {}) do
      cancel_if_concurrent(override, older)
      cancel_if_concurrent(older, override)
      pending[#pending + 1] = not try_absorb(override, older) and older or nil
    end
    pending_by_player[encoded_id] = pending
    redis.call("HSET", overrides.KEY, encoded_id, cmsgpack.pack(pending))
  end
  shard.work = shard.work + 12
  return true
end

-- Creates the override for a change that this region has applied. Returns {region, number}.
function overrides.create_override(kind, encoded_id, period, value, exempt_periods, positions)
  local number, now_us = (version_vector[outbox.region] or 0) + 1, require("common").get_time_us()
  value, exempt_periods, positions = value or false, exempt_periods or false, positions or false
  -- The vector is copied, because apply_changes.lua may apply further overrides before this one is packed.
  local vector_copy = cmsgpack.unpack(cmsgpack.pack(version_vector))
  overrides.accept_override({
    outbox.region,
    number,
    vector_copy,
    kind,
    encoded_id,
    period,
    now_us,
    value,
    exempt_periods,
    false,
    positions,
  })
  return { outbox.region, number }
end

function overrides.save_version_vector()
  redis.call("HSET", outbox.KEY, "heard", cmsgpack.pack(version_vector))
end

-- Scans one page of the pending overrides, and deletes those that every region has acknowledged.
-- `version_vectors` has the vector of each other region. Returns whether the scan has more pages.
function overrides.prune_acknowledged(version_vectors)
  local page = redis.call("HSCAN", overrides.KEY, redis.call("HGET", outbox.KEY, "cursor") or 0, "COUNT", 200)
  for index = 1, #page[2], 2 do
    -- A player's overrides are deleted together. Otherwise a remaining one could replace one that beat it.
    local is_acknowledged = true
    for _, override in ipairs(cmsgpack.unpack(page[2][index + 1])) do
      for _, vector in pairs(version_vectors) do
        is_acknowledged = is_acknowledged and overrides.is_in_version_vector(override, vector)
      end
    end
    if is_acknowledged then
      redis.call("HDEL", overrides.KEY, page[2][index])
    end
  end
  redis.call("HSET", outbox.KEY, "cursor", page[1])
  return page[1] ~= "0"
end

return overrides
