-- The position that this shard has reached in each region's outbox. It is stored in the hash `regions`.
local shard = require("shard")

local replication_progress = { KEY = shard.key_prefix .. "regions" }

-- Returns the list {position, token, version vector, arrived_s, acknowledged} for `region`. The version
-- vector counts the overrides that the region has acknowledged. `acknowledged` has, by region, a position
-- that every override still to come from that region has seen.
function replication_progress.get_progress(region)
  local stored = redis.call("HGET", replication_progress.KEY, "from:" .. region)
  return stored and cmsgpack.unpack(stored) or { 0, 0, {}, 0 }
end

-- Returns the outbox position up to which changes are applied here, for this and all current or retired
-- regions.
function replication_progress.get_positions()
  local flat, positions = redis.call("HGETALL", replication_progress.KEY), {}
  for index = 1, #flat, 2 do
    local region = string.match(flat[index], "^from:(.+)")
    if region then
      -- A disconnected region has the position -1, and keeps its last real position as a sixth value.
      local progress = cmsgpack.unpack(flat[index + 1])
      positions[region] = progress[6] or progress[1]
    elseif flat[index] == "head" then
      positions[cmsgpack.unpack(shard.rules.regions)] = cmsgpack.unpack(flat[index + 1])
    end
  end
  return positions
end

-- Returns whether `positions` has reached `required` for this region and for the request's `other_regions`.
function replication_progress.has_reached(positions, required)
  for _, region in ipairs({ cmsgpack.unpack(shard.rules.regions), unpack(shard.request.other_regions) }) do
    if (positions[region] or 0) < (required[region] or 0) then
      return false
    end
  end
  return true
end

return replication_progress
